"""What counts as having an edit, and each near miss that must not."""

import pytest
from one_file import carry

from xlapatch.carry.proof import State, states_of
from xlapatch.source.languages import Language

CC = """\
#include "a.h"
#include "z.h"

namespace xla {

bool Run(Hlo* hlo) {
  Prepare(hlo);
  Copy(stream, src, dst);
  Check(hlo);
  return Finish(hlo);
}

bool Stop(Hlo* hlo) {
  Prepare(hlo);
  return true;
}

}  // namespace xla
"""
PY = """\
def run(x):
  if x:
    prepare(x)
  check(x)
  return x // 2


def stop(x):
  return x
"""
BUILD = """\
cc_library(
    name = "one",
    copts = [
        "-O1",
        "-g",
    ],
    deps = [
        ":a",
        ":z",
    ],
)

cc_library(
    name = "two",
    deps = [
        ":a",
    ],
)
"""
MLIR = "// CHECK: add\nfunc.func @f() {\n  return\n}\n"
SWITCH = "void F() {\n  switch (kind) {\n    case kA:\n      One();\n  }\n}\n"
SCRIPT = "set -e\nprepare\n\nconfigure\nbuild\n\nclean\n"
TEXTS = {"run.sh": SCRIPT, "a.cc": CC, "switch.cc": SWITCH, "a.py": PY, "BUILD": BUILD, "a.mlir": MLIR}
GUARD = "  if (hlo->done()) return false;\n"
CHECK, COPY = "  Check(hlo);\n", "  Copy(stream, src, dst);\n"
EXTRA = "bool Extra() {\n  return Other();\n}\n\n"


def above(line, text):
    return line, text + line


# The file, the patch's edit, then the edits of upstream's that have it, and those that do not.
CASES = {
    "an inserted statement": (
        "a.cc",
        above(CHECK, GUARD),
        [
            above(CHECK, "  // Why.\n  if (hlo->done())\n    return /*done=*/false;\n"),
            above(CHECK, f"  Log();\n{GUARD}  Note();\n"),
            [above(CHECK, GUARD), ("bool Run(Hlo* hlo", "bool Run(Hlo* hlo, int level")],
            [above(CHECK, GUARD), above("  return Finish", "  if (!ok) return false;\n")],
            [above(CHECK, GUARD), above(COPY, "  auto done = [&] {\n    return true;\n  };\n")],
            [above(CHECK, GUARD), above(COPY, "  for (Hlo* user : users) {\n    if (!user) continue;\n  }\n")],
        ],
        [
            above(CHECK, GUARD.replace("(hlo", "(!hlo")),
            above(CHECK, GUARD.replace("false", "true")),
            above(COPY, GUARD),
            above("  return true;", GUARD),
            above(CHECK, f"  if (debug) {{\n{GUARD}  }}\n"),
            above(CHECK, f"  if (debug)\n{GUARD}"),
            above(CHECK, f"#if 0\n{GUARD}#endif\n"),
            above(CHECK, f"/*\n\nDisabled:\n{GUARD}*/\n"),
            above(CHECK, "  //" + GUARD),
            above(CHECK, "  return true;\n" + GUARD),
            above(CHECK, "  if (!Debug()) return true;\n" + GUARD),
            [above(CHECK, GUARD), above(COPY, "  if (!Debug()) {\n    Log();\n    return true;\n  }\n")],
            [above(CHECK, GUARD), above(COPY, "#if CUDA\n  return true;\n#endif\n")],
            [above(CHECK, GUARD), above("bool Run(", "/*\n\n"), above("bool Stop(", "*/\n\n")],
            [above(CHECK, GUARD), above("bool Run(", "#ifdef OLD\n\n"), above("bool Stop(", "#endif\n\n")],
        ],
    ),
    "swapped arguments": (
        "a.cc",
        ("src, dst", "dst, src"),
        [("stream, src, dst", "stream,\n       dst, src")],
        [("stream, src", "src, stream"), above(COPY, "  Copy(stream, dst, src);\n"), (COPY, "")],
    ),
    "a replaced statement": (
        "a.cc",
        ("Check(hlo)", "Verify(hlo, kAll)"),
        [(CHECK, "  Verify(hlo, kAll);\n  Log();\n")],
        [(CHECK, "  Verify(hlo, kAll);\n  Check(*hlo);\n"), [("Check(hlo)", "Verify(hlo, kAll)"), above(COPY, CHECK)]],
    ),
    "a moved statement": (
        "a.cc",
        (COPY + CHECK, CHECK + COPY),
        [(COPY + CHECK, f"{CHECK}\n  // Now copy.\n{COPY}")],
        [("Finish", "End"), (COPY + CHECK, CHECK + COPY + CHECK + COPY.replace("dst", "out") + COPY)],
    ),
    "a deleted statement": (
        "a.cc",
        (CHECK, ""),
        [(CHECK, "  // Check(hlo);\n"), [(CHECK, ""), above("bool Stop(", EXTRA)]],
        [
            (CHECK, "  Verify(*hlo);\n"),
            (COPY + CHECK, CHECK + COPY),
            (COPY + CHECK, f"  if (debug) Check(hlo);\n{COPY}"),
            (CC[CC.index("bool Run") : CC.index("bool Stop")], ""),
        ],
    ),
    "a string": (
        "a.cc",
        above(CHECK, '  Log("a b // c");\n'),
        [above(CHECK, '  Log("a b "\n      "// c");\n')],
        [above(CHECK, '  Log("a  b // c");\n'), above(CHECK, '  Log("a b // d");\n')],
    ),
    "an operator": ("a.cc", ("src,", "a - -b,"), [("src,", "a- -b,")], [("src,", "a--b,")]),
    "a macro": (
        "a.cc",
        above("namespace xla {", "#define F(x) x\n"),
        [above("namespace xla {", "#define F(x) \\\n  x  // Why.\n")],
        [above("namespace xla {", "#define F (x) x\n")],
    ),
    "a string in a macro": (
        "a.cc",
        above("namespace xla {", '#define DUMP "gs://new"\n'),
        [above("namespace xla {", '#define DUMP "gs://new"  // Why.\n')],
        [above("namespace xla {", '#define DUMP "gs://old"\n')],
    ),
    "a label": (
        "switch.cc",
        above("      One();", "    case kC:\n"),
        [above("      One();", "    case kC:\n    case kD:\n")],
        [above("      One();", "    case kC:\n      return;\n    case kD:\n")],
    ),
    "an include": (
        "a.cc",
        above('#include "a.h"', '#include "m.h"\n'),
        [above('#include "z.h"', '#include "m.h"  // IWYU pragma: keep\n')],
        [
            above('#include "z.h"', '#if CUDA\n#include "m.h"\n#endif\n'),
            above('#include "a.h"', '#include "n.h"\n'),
            above('#include "z.h"', '/*\n#include "m.h"\n*/\n'),
        ],
    ),
    "a whole function": (
        "a.cc",
        above("bool Run(", EXTRA),
        [above("}  // namespace", EXTRA)],
        [above("namespace xla {", EXTRA), above("}  // namespace", EXTRA.replace("Other", "!Other"))],
    ),
    "a Python indent": (
        "a.py",
        ("  check", "    check"),
        [("    prepare(x)\n  check(x)", "      prepare(x)  # Why.\n\n      check(\n  x)")],
        [("check(x)", "check( x )"), ("  check", "  if y:\n    check")],
    ),
    "a Python statement": (
        "a.py",
        above("  return x // 2", "  sync(x)\n"),
        [[above("  return x // 2", "  sync(x)\n"), above("  check", "  def inner():\n    return 1\n")]],
        [[above("  return x // 2", "  sync(x)\n"), above("  check", "  if not debug:\n    return x\n")]],
    ),
    "a line of a script": (
        "run.sh",
        above("build", "export CACHE=0\n"),
        [[above("build", "export CACHE=0\n"), above("configure", 'if [ -n "$CI" ]; then\n  log\nfi\n')]],
        [
            above("build", 'if [ -n "$NIGHTLY" ]; then\nexport CACHE=0\nfi\n'),
            [above("build", "export CACHE=0\n"), above("prepare", "if nightly; then\n"), above("clean", "fi\n")],
            above("build", 'case "$1" in\nnight)\nexport CACHE=0\n;;\nesac\n'),
            [above("build", "export CACHE=0\n"), above("prepare", '[ -n "$NIGHTLY" ] || exit 0\n')],
        ],
    ),
    "a line of an MLIR test": (
        "a.mlir",
        above("  return", "  // CHECK-NOT: copy\n"),
        [[above("  return", "  // CHECK-NOT: copy\n"), ("CHECK: add", "CHECK: mul")]],
        [above("  return", "  return\n}\nfunc.func @g() {\n  // CHECK-NOT: copy\n")],
    ),
    "a Python division": ("a.py", ("// 2", "// 4"), [("// 2", "//4  # Quarter.")], [("// 2", "// 8")]),
    "a dep": (
        "BUILD",
        above('        ":z",', '        ":m",\n'),
        [('":z",\n', '":z",\n        ":m",  # Why.\n')],
        [('":a",\n    ]', '":a",\n        ":m",\n    ]'), above('        "-g"', '        ":m",\n')],
    ),
    "a dep that is removed": (
        "BUILD",
        ('        ":z",\n', ""),
        [('        ":z",\n', '        ":other",\n')],
        [('":z"', '"//moved:z"'), ('        ":z",\n    ],', '    ] + if_cuda([":z"]),')],
    ),
    "an include that is removed": (
        "a.cc",
        ('#include "z.h"\n', ""),
        [('"z.h"', '"other.h"')],
        [('"z.h"', '"moved/z.h"')],
    ),
    "an option, whose order counts": (
        "BUILD",
        above('        "-g"', '        "-O2",\n'),
        [above('        "-g"', '        "-O2",  # Why.\n')],
        [above('        "-O1"', '        "-O2",\n')],
    ),
    "a comment that is a test": (
        "a.mlir",
        ("CHECK: add", "CHECK: mul"),
        [[("CHECK: add", "CHECK: mul"), ("@f", "@g")]],
        [("CHECK: add", "CHECK: sub")],
    ),
}


def edited(text, edits):
    for old, new in edits if isinstance(edits, list) else [edits]:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text.encode()


@pytest.mark.parametrize("case", CASES)
def test_an_edit_is_proven_whatever_its_layout_and_never_in_a_near_miss(case):
    path, ours, same, near = CASES[case]
    text = TEXTS[path]
    for theirs in (ours, *same, *near):
        found = states_of(Language.of(path), text.encode(), edited(text, ours), edited(text, theirs)).values()
        assert (set(found) == {State.PROVEN}) == (theirs not in near), theirs


@pytest.mark.parametrize("case", CASES)
def test_a_near_miss_is_carried_or_conflicts_and_is_never_taken_for_the_edit(case):
    path, ours, _, near = CASES[case]
    text = TEXTS[path]
    for theirs in near:
        result = carry(path, text.encode(), edited(text, ours), edited(text, theirs))
        assert result.conflicts or result.change, theirs


@pytest.mark.parametrize(("path", "state"), [("a.cc", State.COSMETIC), ("a.mlir", State.MISSING)])
def test_a_comment_is_cosmetic_only_in_a_language_where_it_means_nothing(path, state):
    text = TEXTS[path].encode()
    assert list(states_of(Language.of(path), text, text + b"// CHECK: x\n", text).values()) == [state]


@pytest.mark.parametrize(
    ("ours", "theirs", "taken"),
    [
        (above(CHECK, "  // Why.\n"), above(CHECK, "    // Why.\n"), True),
        (above(CHECK, "  // Why.\n"), above(CHECK, "  // Why not.\n"), False),
        ((CHECK, "  " + CHECK), [(CHECK, "  " + CHECK), ("true", "false")], True),
        ((CHECK, "  " + CHECK), ("true", "false"), False),
    ],
)
def test_a_patch_of_nothing_but_comments_or_layout_needs_those(ours, theirs, taken):
    assert (carry("a.cc", CC.encode(), edited(CC, ours), edited(CC, theirs)).verdict == "upstreamed") == taken
