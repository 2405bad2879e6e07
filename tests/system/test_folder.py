import pytest

from xlapatch.system.folder import drafting, is_leftover

LEFTOVERS = [
    "a.cc~",
    "a.cc.~2~",
    ".#a.cc",
    "#a.cc#",
    ".a.cc.swp",
    ".a.cc.swn",
    "4913",
    "a.cc.save.1",
    ".a.cc.kate-swp",
    "a.cc___jb_tmp___",
    "a.cc.orig",
    "a.cc.rej",
    "a.cc.bak",
    "a_LOCAL_1234.cc",
    "BUILD_BASE_77",
    "._a.cc",
    ".DS_Store",
    "Thumbs.db",
    ".nfs000000000123abcd",
    ".idea/x.xml",
    ".vscode/settings.json",
    ".pc/p/a.cc",
    ".cache/clangd/index/a.idx",
    "__pycache__/a.pyc",
]
SOURCES = [
    "a.cc",
    "BUILD",
    ".bazelrc",
    ".clang-format",
    "_a.py",
    "orig.cc",
    "a.orig.cc",
    "a_rej",
    "save.h",
    "a.swift",
    "a.swg",
    "49130",
    "a#1.hlo",
    "a~b.txt",
    "local_client.cc",
    "a_BASE_test.cc",
    "cache/clangd/a.h",
    "pc/a.cc",
    "a.pc",
]


def test_what_tools_leave_behind_is_recognised_in_any_folder():
    assert [name for name in LEFTOVERS if not (is_leftover(name) and is_leftover(f"xla/hlo/{name}"))] == []


def test_a_source_with_a_similar_name_is_not_a_leftover():
    assert [name for name in SOURCES if is_leftover(name) or is_leftover(f"xla/hlo/{name}")] == []


def test_a_draft_appears_whole_or_not_at_all_and_the_first_folder_to_finish_stays(tmp_path):
    def make(text, error=None):
        with drafting(tmp_path / "made") as draft:
            draft.mkdir()
            (draft / "file").write_text(text)
            if error:
                raise error

    with pytest.raises(KeyboardInterrupt):
        make("lost", KeyboardInterrupt)
    assert not list(tmp_path.iterdir())
    make("first")
    make("second")
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["first"]
