"""Entries are added, removed and reordered in place, and their comments go with them."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

from xlapatch.manifest.edit import rewritten
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import CheckSection, Entry, Retired

HEAD = "version: 1\nxla: {base: x}\npatches:  # In order.\n"
A = "  # About a.\n  - name: a\n    file: a\n    reason: >\n      Folded.\n      # No comment.\n"
B = "  - name: b  # Short.\n    file: b\n    reason: r\n    # enabled: false\n"
C = "  # About c,\n  # at length.\n  - {name: c, file: c, reason: r}\n"
TAIL = "\n# The tests.\ntests: [t]\n"
TEXTS = {"a": A, "b": B, "c": C}


def parse(text):
    return parse_manifest(text.encode(), Path("manifest.yaml"))


def keeping(manifest, names):
    entries = {entry.name: entry for entry in manifest.patches}
    return rewritten(manifest, replace(manifest, patches=tuple(entries[name] for name in names))).raw.decode()


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_choice_and_order_of_entries_keeps_their_text(gap, newline):
    old = parse((HEAD + gap.join((A, B, C)) + TAIL).replace("\n", newline))
    for names in (names for length in range(4) for names in itertools.permutations("abc", length)):
        assert keeping(old, names) == (HEAD + gap.join(TEXTS[name] for name in names) + TAIL).replace("\n", newline)


def test_a_comment_that_stands_alone_outlives_its_neighbours():
    old = parse(HEAD + A + "\n  # Backports.\n\n" + B + C.rstrip())
    assert keeping(old, "ac") == HEAD + A + "\n  # Backports.\n" + C.rstrip()
    assert keeping(old, "b") == HEAD + "\n  # Backports.\n\n" + B.rstrip()


def test_a_flow_list_is_arranged_too():
    a, b, c = (f"{{name: {name}, file: {name}, reason: r}}" for name in "abc")
    old = parse(f"version: 1\nxla: {{base: x}}\npatches: [{a}, {b}, {c}]\n")
    assert keeping(old, "cb").endswith(f"[{c}, {b}]\n")
    assert keeping(old, "").endswith("[]\n")


def test_entries_and_lists_and_sections_change_in_one_edit():
    old = parse(HEAD + A + B + "    requires:\n    - a\n" + "  - {name: c, file: c, reason: r, requires: a, base: y}\n")
    a, b, c = old.patches
    new = Entry("new", "Why.", file="d", strip=2, requires=("a",), retired=Retired(reason="Gone."))
    patches = (a, new, replace(b, requires=("a", "new")), replace(c, requires=(), base=None))
    result = rewritten(old, replace(old, patches=patches, check=CheckSection("tf==1")))
    added = (
        "  - name: new\n    file: d\n    reason: Why.\n    strip: 2\n    requires: [a]\n    retired: {reason: Gone.}\n"
    )
    rest = '    requires: [a, new]\n  - {name: c, file: c, reason: r}\ncheck:\n  wheel: "tf==1"\n'
    assert result.raw.decode() == HEAD + A + added + B + rest
