"""Languages, comments and strings, includes and labels, as every package reads them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlapatch.source.definitions import definitions
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import Language
from xlapatch.source.names import source_of
from xlapatch.source.outline import address_of
from xlapatch.source.targets import Label, loads_in
from xlapatch.source.tokens import code_of, item_order, occurrences, split_arguments, without_comments


@pytest.mark.parametrize(
    ("language", "paths"),
    [
        (Language.CPP, "a.cc a.cxx a.cu.h a.h.inc config.h.tpl"),
        (Language.STARLARK, "x/BUILD BUILD.bazel BUILD.tpl zlib.BUILD defs.bzl WORKSPACE"),
        (Language.TEXT, "a.mlir ops.td BUILD/notes"),
    ],
)
def test_a_files_name_gives_its_language(language, paths):
    assert set(map(Language.of, paths.split())) == {language}


def test_comments_and_strings_are_told_apart_and_every_line_keeps_its_number():
    text = b'a("// b", 1\'000, \'"\'); // c \\\nd\ne(R"x(f)"\n)x"); /* "g\n*/ h;\n#include "i" // j\n'
    assert code_of(text, Language.CPP) == b'a("", 1\'000, ""); \n\ne(R""\n); \n h;\n \n'
    kept = b'a("// b", 1\'000, \'"\'); \n\ne(R"x(f)"\n)x"); \n h;\n#include "i"  \n'
    assert without_comments(text, Language.CPP) == kept


def test_arguments_end_at_their_own_bracket():
    assert split_arguments(b'f(g(a, b),\n  {c, d}, ",)"); h(e)', 2) == ([b"g(a, b)", b"{c, d}", b'",)"'], 26)


@pytest.mark.parametrize(("word", "offsets"), [(b"Run", [0, 22, 38]), (b"a::Run", [19]), (b"Ru", []), (b"run", [])])
def test_a_whole_word_is_found_alike_however_often_its_text_is_searched(word, offsets):
    text = b"Run(Runner, _Run); a::Run(Run2, ReRun)Run"
    for _ in range(1000):
        assert list(occurrences(text, word)) == offsets


def test_an_include_starts_its_line():
    text = b'#include <a>\n  # include "b.h"\n// #include "c.h"\n'
    assert (includes_in(text), includes_in(text, with_angles=True)) == (["b.h"], ["a", "b.h"])


@pytest.mark.parametrize(
    "items",
    [
        [b'"a.cc"', b'":gen"', b'"//xla:util"', b'"//xla/hlo"', b'"@tsl//x"'],
        [b"#include <vector>", b'#include "xla/a.h"', b'#include "xla/a_b.h"'],
    ],
)
def test_items_sort_as_the_formatters_sort_them(items):
    assert sorted(items[1:] + items[:1], key=item_order) == items


@pytest.mark.parametrize(
    ("text", "full"), [(":a", "//xla:a"), ("a.cc", "//xla:a.cc"), ("//b/c:c", "//b/c"), ("@r", "@r//:r")]
)
def test_a_label_has_one_full_spelling(text, full):
    assert str(Label.parse(text, "xla")) == full


def test_a_load_binds_its_symbols_or_their_aliases():
    loads = loads_in(b'\nload(\n    ":a.bzl",  # "no"\n    b = "c",\n    "d",\n)\n')
    assert list(loads) == [(":a.bzl", "c", "b", 1), (":a.bzl", "d", "d", 1)]


def test_a_type_before_a_name_in_capitals_is_not_itself_declared():
    source = source_of(b"static const Count LIMIT = 1;\nint value UNUSED;\n")
    assert [len(source.declarations(name)) for name in (b"Count", b"LIMIT", b"value")] == [0, 1, 1]


@pytest.mark.parametrize("pointer", [b"Shape* shape", b"Shape *shape", b"const Shape &shape"])
def test_a_pointer_is_declared_on_whichever_side_its_sign_stands(pointer):
    assert source_of(pointer + b";\nint size = count * shape;\n").identities(b"shape").total() == 1


PIECES = (
    *(b"namespace a {\n", b"\n}", b"class ", b"enum ", b"message ", b"reserved ", b"case ", b"#define ", b"using "),
    *(b"template <", b"load(", b'R"(', b"/*", b"\n#if ", b"\n#else", b"int ", b"->", b"::", b" = ", b"\r\n", b"\xff"),
    *(bytes([sign]) for sign in b'aaa1 \n{}()<>[];:,."'),
)


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join), st.sampled_from(["a.cc", "a.proto", "BUILD"]))
def test_any_text_is_read_and_all_that_is_found_is_on_one_of_its_lines(text, path):
    source, lines = source_of(text, Language.of(path)), range(text.count(b"\n") + 1)
    found = [
        *definitions(source, path, (lines,)),
        *source.references(frozenset([b"a"]), (lines,)),
        *source.cpp.declarations(b"a"),
    ]
    assert all(item.line in lines for item in found)
    assert len(address_of(text, lines[-1], 2)) <= len(text)
