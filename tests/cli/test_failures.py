"""No failure ends in a traceback."""

import io
import json
import random
import re
import zipfile
from pathlib import Path
from xml.dom import minidom

import pytest
from world import source, write, xlapatch

from xlapatch.checkout.state import load_state
from xlapatch.cli import schema
from xlapatch.cli.output import junit
from xlapatch.errors import Unavailable

MOVE = {"leaves": "a" * 40, "commit": "b" * 40, "ref": None, "index_entries": ""}
JOURNAL = {"inode": 0, "aside": ".git/xlapatch", "paths": ["f"], "new_oids": [], "new_folders": []}


@pytest.mark.parametrize("cache_is_writable", [True, False])
def test_an_unexpected_error_gets_one_line_a_log_and_its_own_exit_code(world, monkeypatch, cache_is_writable):
    monkeypatch.delenv("XLAPATCH_TRACEBACK", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(world.root))
    monkeypatch.setattr("xlapatch.cli.options.manifest_path", lambda args: {}["two\nlines"])
    if not cache_is_writable:
        write(world.root, {"cache": "A file.\n"})
    result = xlapatch("lint", "--json", code=70)
    assert result.err.count("\n") == 1 and "KeyError" in result.err
    assert (result.json["exit"], result.json["errors"][0]["cause"]) == (70, "internal")
    log = Path(re.search(r"\S+\.log", result.err)[0])
    assert "Traceback" in log.read_text() and log.is_relative_to(world.root / "cache") == cache_is_writable


def test_a_variable_brings_the_traceback_back(monkeypatch):
    monkeypatch.setenv("XLAPATCH_TRACEBACK", "1")
    monkeypatch.setattr(schema, "run", lambda args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        xlapatch("schema")


def test_damaged_state_is_named_and_deleting_it_is_the_way_out(world):
    world.start({"f": "x\n"}).patch("p", {"f": "y\n"})
    junk = ["", "\0" * 64, "[1]", '{"version": "x"}', "[" * 100_000]
    damage = [(".git/xlapatch/head.json", it) for it in (*junk, json.dumps(MOVE | {"ref": "a\0b"}))]
    damage += [(".xlapatch-transaction/journal.json", it) for it in ("", json.dumps(JOURNAL), '{"inode": Infinity}')]
    damage += [(".git/xlapatch/state.zip", "")]
    for name, text in damage:
        write(world.xla, {name: text})
        assert name.partition("/journal")[0] in world.run("apply", code=3).err
        (world.xla / name).unlink()
    world.run("apply")


def test_a_record_with_any_byte_changed_is_read_or_called_damaged(world):
    world.start({"f": source("Run")}).patch("p", {"f": ("Step2", "Leap")})
    world.run("apply", "--commit")
    path, generator = world.xla / ".git/xlapatch/state.zip", random.Random(0)
    whole, state = path.read_bytes(), load_state(path)
    members = {name: zipfile.ZipFile(path).read(name) for name in zipfile.ZipFile(path).namelist()}

    def changed(data):
        at = generator.randrange(len(data))
        return data[:at] + bytes([generator.randrange(256)]) + data[at + 1 :]

    refused = 0
    for turn in range(600):
        with zipfile.ZipFile(repacked := io.BytesIO(), "w") as archive:
            for name, data in members.items():
                archive.writestr(name, changed(data) if name == "state.json" else data)
        path.write_bytes(repacked.getvalue() if turn % 2 else changed(whole))
        try:
            assert load_state(path) == state or turn % 2
        except Unavailable:
            refused += 1
    assert refused > 300


def test_junit_is_well_formed_whatever_the_text():
    text = "".join(map(chr, (*range(0x100), 0xD800, 0xDFFF, 0xFFFE, 0xFFFF, 0x1FFFF))) + "]]>"
    cases = [junit.JunitCase(text, tag, text) for tag in (None, "failure")]
    document = minidom.parseString(junit.render(junit.suite(text, cases, {text: text})))
    assert "\\uffff" in document.getElementsByTagName("failure")[0].firstChild.data
