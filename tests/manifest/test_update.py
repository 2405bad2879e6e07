from dataclasses import replace

import pytest

from xlapatch.errors import Refused
from xlapatch.manifest.edit import rewritten
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import Entry, Retired

BEFORE = """\
# Our fork. é
version: 1
xla:
    base: 'old'   # pinned
patches:
-   name: first
    file: a
    reason: >
      Folded.

# About the second.
-   name: second
    base: elsewhere
    file: b
    reason: x  # why
    enabled: yes
- {name: third, file: c, reason: x, base: elsewhere}
"""
AFTER = """\
# Our fork. é
version: 1
xla:
    base: 'abc123'   # pinned
patches:
-   name: first
    file: a
    reason: >
      Folded.
    retired:
      commit: "1234567"
      reason: "PR #1: it's in"

# About the second.
-   name: second
    file: b
    reason: x  # why
    enabled: false
- {name: third, file: c, reason: x, enabled: false}
jax:
  ref: jax-v1.0
"""


def extended(old, entries):
    return rewritten(old, replace(old, patches=(*old.patches, *entries)))


@pytest.fixture
def parse(tmp_path):
    for name in "abc":
        (tmp_path / name).touch()
    return lambda raw: parse_manifest(raw, tmp_path / "manifest.yaml")


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_only_the_changed_values_change(parse, newline, encoding):
    old = parse(BEFORE.replace("\n", newline).encode(encoding))
    first, *others = old.patches
    patches = (
        replace(first, retired=Retired("1234567", "PR #1: it's in")),
        *(replace(entry, base=None, enabled=False) for entry in others),
    )
    new = replace(old, xla=replace(old.xla, base="abc123"), jax=replace(old.jax, ref="jax-v1.0"), patches=patches)
    assert rewritten(old, new).raw == AFTER.replace("\n", newline).encode(encoding)


def test_an_edit_that_an_anchor_would_spread_is_refused(parse):
    old = parse(
        b"version: 1\nxla: {base: x}\npatches:\n- &a {name: a, file: a, reason: r}\n- {<<: *a, name: b, file: b}\n"
    )
    with pytest.raises(Refused, match="without changing its meaning"):
        rewritten(old, replace(old, patches=(replace(old.patches[0], enabled=False), old.patches[1])))


def test_an_entry_is_added_after_a_stray_cr_and_refused_after_another_line_break(parse):
    text, new = "version: 1\nxla: {base: old}\npatches:%s- {name: a, file: a, reason: x}\n", [Entry("b", "y", file="b")]
    plain = extended(parse((text % "\n").encode()), new).raw
    assert extended(parse((text % "\r").encode()), new).raw == plain.replace(b"patches:\n", b"patches:\r")
    with pytest.raises(Refused, match="cannot be edited in place"):
        extended(parse((text % "\u2028").encode()), new)


@pytest.mark.parametrize("reason", ["Fix \U0001f468\u200d\U0001f4bb", "\U0001f680\xa0" + "fast " * 40 + "now", "a\nb"])
def test_a_reason_with_characters_that_do_not_print_is_written_on_one_line(parse, reason):
    new = extended(parse(b"version: 1\nxla: {base: x}\npatches:\n"), [Entry("a", reason, file="a")])
    assert new.patches[0].reason == reason and new.raw.count(b"\n") == 6
