"""Names that a patch uses and the target lacks. Each rule has a case that it must catch, and near misses."""

import shutil

import pytest
from world import Moved, function, git, source

USER, HEADER, INNER, OTHER, BUILD = "xla/a/user.cc", "xla/a/util.h", "xla/a/inner.h", "xla/b/other.cc", "xla/a/BUILD"
EXTRA, EXTRA_BUILD = "xla/b/extra.h", "xla/b/BUILD"


def target(name, *deps, hdrs=None):
    headers = f'    hdrs = ["{hdrs}"],\n' if hdrs else ""
    listed = "".join(f'        "{dep}",\n' for dep in deps)
    return f'cc_library(\n    name = "{name}",\n{headers}    deps = [\n{listed}    ],\n)\n\n'


FILES = {
    USER: '#include "xla/a/util.h"\n#include "xla/z/last.h"\n\n' + source("Run", "Stop"),
    HEADER: '#include "xla/a/inner.h"\n\nint Twice(int value);\nint Thrice(int value);\n',
    INNER: "class Meter {\n public:\n  int Reading() const;\n};\n",
    OTHER: '#include "xla/a/util.h"\n\n' + source(function("Other", "return Twice(input) + 1;")),
    EXTRA: "".join(f"int Extra{n}(int first, int second);\n" for n in range(6)),
    "xla/z/last.h": "int Last();\n",
    BUILD: target("user", ":util", "//xla/z:last") + target("util", hdrs="util.h"),
    EXTRA_BUILD: target("extra", hdrs="extra.h") + target("other"),
}


def adding(*lines):
    """An edit that adds lines to the middle of `Run`."""
    return "  int run_5", "".join(f"  {line}\n" for line in lines) + "  int run_5"


def including(path):
    return '#include "xla/z/last.h"', f'#include "{path}"\n#include "xla/z/last.h"'


def depending(label):
    return '        "//xla/z:last",', f'        "{label}",\n        "//xla/z:last",'


def stale(world, *args, xla=None):
    patch = world.status(*args, xla=xla)["patches"][-1]
    found = [(it["name"], it["replacement"], it["commit"]) for it in patch["stale_names"]]
    assert patch["verdict"] in (("review",) if found else ("clean", "merged")), patch["summary"]
    return found


def rename_twice(world):
    return world.upstream("Rename", {HEADER: ("Twice", "Doubled"), OTHER: ("Twice", "Doubled")})


class TestIdentifiers:
    def test_a_renamed_function_is_named_with_its_commit_and_rewritten_in_code_only(self, world):
        world.start(FILES).patch("p", {USER: adding('Log("Twice", Twice(input));  // Twice is enough.')})
        commit = rename_twice(world)
        world.upstream("Later", {HEADER: ("int Thrice", "long Thrice")})
        [patch] = world.status()["patches"]
        assert (patch["verdict"], patch["commit"]) == ("review", commit)
        assert patch["stale_names"] == [
            {"name": "Twice", "kind": "identifier", "path": USER, "replacement": "Doubled", "commit": commit}
        ]
        assert 'Log("Twice", Doubled(input));  // Twice is enough.' in world.carried(USER)

    def test_a_name_is_followed_through_a_move_and_two_renames(self, world):
        world.start(FILES).patch("p", {USER: adding("Twice(input);")})
        world.upstream(
            "Move", {HEADER: ("int Twice(int value);\n", ""), INNER: ("class", "int Twice(int value);\nclass")}
        )
        first = world.upstream("Rename", {INNER: ("Twice", "Doubled"), OTHER: ("Twice", "Doubled")})
        world.upstream("Again", {INNER: ("Doubled", "TimesTwo"), OTHER: ("Doubled", "TimesTwo")})
        assert stale(world) == [("Twice", "TimesTwo", first)]

    @pytest.mark.parametrize(
        "edits",
        [
            {HEADER: ("int Twice(int value);\n", ""), OTHER: ("Twice(input)", "input + input")},
            {HEADER: ("Twice(int value", "Times(int value, int by"), OTHER: ("Twice(input", "Times(input, 2")},
            {HEADER: ("Twice", "Doubled"), OTHER: ("Twice", "Thrice")},
            {HEADER: ("int Twice(int value);\n", ""), OTHER: ("Twice", "Thrice")},
            {HEADER: ("Twice(int value", "Halved(float share"), OTHER: ("Twice", "Halved")},
            {
                HEADER: ("int Twice(int value);\n", ""),
                INNER: ("};", "};\nint Half(int value);"),
                OTHER: ("Twice", "Half"),
            },
        ],
        ids=["inlined", "other arguments", "two candidates", "an older name", "another type", "a new one elsewhere"],
    )
    def test_no_replacement_is_offered_unless_the_commit_shows_a_plain_rename(self, world, edits):
        world.start(FILES).patch("p", {USER: adding("Twice(input);")})
        commit = world.upstream("Rework", edits)
        assert stale(world) == [("Twice", None, commit)]

    @pytest.mark.parametrize("removed", [True, False])
    def test_a_name_is_not_rewritten_because_the_patched_file_switched_to_another(self, world, removed):
        world.start(FILES | {USER: FILES[USER].replace("stop_2 = Step2", "stop_2 = Twice")})
        world.patch("p", {USER: adding("Twice(input);")})
        edits = {USER: ("Twice", "Thrice")} | ({HEADER: ("int Twice(int value);\n", "")} if removed else {})
        commit = world.upstream("Switch", edits)
        assert stale(world) == [("Twice", None, commit)] * removed
        assert "  Twice(input);" in world.carried(USER)

    @pytest.mark.parametrize(("field", "expected"), [("bool quick = 1", "set_quick"), ("bool quick = 3", None)])
    def test_a_field_is_renamed_only_if_it_keeps_its_number(self, world, field, expected):
        proto = "message Options {\n  bool fast = 1;\n  bool safe = 2;\n}\n"
        caller = source(function("Other", "Options().set_fast(true);"))
        world.start(FILES | {"xla/o.proto": proto, INNER: '#include "xla/o.pb.h"\n', OTHER: caller})
        world.patch("p", {USER: adding("Options().set_fast(true);")})
        commit = world.upstream("Change", {"xla/o.proto": ("bool fast = 1", field), OTHER: ("fast", "quick")})
        assert stale(world) == [("set_fast", expected, commit)]

    @pytest.mark.parametrize(("passed", "expected"), [("value", "Thrice"), ("2 * value", None)])
    def test_a_deleted_function_that_only_called_another_gives_that_one(self, world, passed, expected):
        wrapper = f"inline int Old(int value) {{ return Thrice({passed}); }}\n"
        world.start(FILES | {HEADER: FILES[HEADER] + wrapper}).patch("p", {USER: adding("Old(input);")})
        commit = world.upstream("Delete", {HEADER: FILES[HEADER]})
        assert stale(world) == [("Old", expected, commit)]

    @pytest.mark.parametrize(("members", "expected"), [("Part", "Gauge"), ("Other", None)])
    def test_a_class_that_is_renamed_as_it_moves_must_keep_its_body(self, world, members, expected):
        def declared(name, members):
            return f"class {name} {{\n" + "".join(f"  int {members}{n}();\n" for n in range(4)) + "};\n"

        caller = source(function("Other", "Use(new Dial());", "Keep(new Dial());"))
        world.start(FILES | {INNER: declared("Dial", "Part"), OTHER: caller}).patch("p", {USER: adding("Dial dial;")})
        edits = {
            INNER: "\n",
            HEADER: FILES[HEADER] + declared("Gauge", members),
            OTHER: caller.replace("Dial", "Gauge"),
        }
        assert [("Dial", expected, world.upstream("Move", edits))] == stale(world)

    def test_a_deleted_alias_gives_its_replacement(self, world):
        world.start(FILES | {INNER: FILES[INNER] + "using Gauge = Meter;\n"}).patch("p", {USER: adding("Gauge gauge;")})
        commit = world.upstream("Delete the alias", {INNER: ("using Gauge = Meter;\n", "")})
        assert stale(world) == [("Gauge", "Meter", commit)]

    def test_a_backport_names_the_commit_that_it_needs(self, world):
        old = world.start(FILES).base
        world.base = world.tip = needed = world.upstream("Add", {INNER: ("};", "  int Peak() const;\n};")})
        world.patch("p", {USER: adding("Meter().Peak();")})
        assert stale(world, "--upstream", old) == [("Peak", None, needed)]
        assert f"Peak needs commit {needed[:10]}" in world.run("status", "--upstream", old, code=1).text

    def test_a_rename_in_the_patched_file_too_is_made_in_the_patch(self, world):
        world.start(FILES | {USER: FILES[USER].replace("stop_2 = Step2", "stop_2 = Twice")})
        world.patch("p", {USER: adding("Twice(input);")})
        commit = world.upstream("Rename", dict.fromkeys((HEADER, USER), ("Twice", "Doubled")))
        assert stale(world) == [("Twice", "Doubled", commit)]

    @pytest.mark.parametrize(
        "lines",
        [
            ["// Twice(input) would do.", 'Log("Twice");', "/* Twice */", 'Parse(R"(', "Twice", ')");'],
            ["auto Twice = [](int x) { return 2 * x; };", "Twice(input);"],
            ["absl::Twice(input);", "NeverDeclaredInXla(input);", "Thrice(input);"],
        ],
        ids=["prose", "its own", "others' names"],
    )
    def test_what_does_not_use_the_lost_name_is_not_stale(self, world, lines):
        world.start(FILES).patch("p", {USER: adding(*lines)})
        rename_twice(world)
        assert stale(world) == []

    def test_a_standard_type_is_not_stale_when_xla_drops_its_own_declaration(self, world):
        world.start(FILES | {INNER: "typedef unsigned uint32_t;\n"}).patch("p", {USER: adding("uint32_t count;")})
        world.upstream("Use the standard one", {INNER: "#include <cstdint>\n"})
        assert stale(world) == []

    def test_a_name_that_moved_to_another_included_header_is_not_stale(self, world):
        world.start(FILES).patch("p", {USER: adding("Twice(input);")})
        world.upstream(
            "Move", {HEADER: ("int Twice(int value);\n", ""), "xla/z/last.h": ("int", "int Twice(int);\nint")}
        )
        assert stale(world) == []

    def test_a_name_whose_header_is_no_longer_included_is_stale(self, world):
        world.start(FILES).patch("p", {USER: adding("Meter meter;")})
        world.upstream("Tidy the includes", {HEADER: ('#include "xla/a/inner.h"\n', "")})
        assert stale(world) == [("Meter", None, None)]
        assert f"Meter is declared in {INNER}" in world.run("status", code=1).text

    @pytest.mark.parametrize(
        ("member", "expected"), [("push_back", []), ("push_to_meter", [("push_to_meter", None, None)])]
    )
    def test_a_short_member_name_may_be_another_librarys(self, world, member, expected):
        world.start(FILES | {INNER: f"class Meter {{\n  void {member}(int);\n}};\n"})
        world.patch("p", {USER: adding(f"Values().{member}(input);")})
        world.upstream("Tidy the includes", {HEADER: ('#include "xla/a/inner.h"\n', "")})
        assert stale(world) == expected

    def test_python_needs_its_import_but_not_its_built_in_names(self, world):
        body = "".join(f"    step_{n}()\n" for n in range(9))
        world.start({"a.py": f"import shutil\n\ndef one(x=None):\n    shutil.which(x)\n\ndef two():\n{body}"})
        world.patch("p", {"a.py": ("    step_7()\n", "    step_7()\n    shutil.copy(None, x=os.one)\n")})
        commit = world.upstream("Tidy", {"a.py": f"def two():\n{body}"})
        assert stale(world) == [("shutil", None, commit)]

    def test_an_earlier_patch_that_declares_the_name_provides_it(self, world):
        world.start(FILES).patch("first", {INNER: ("};\n", "};\nlong Twice(long value);\n")})
        world.patch("second", {USER: adding("Twice(input);")})
        rename_twice(world)
        assert stale(world) == []

    def test_an_earlier_patch_that_merely_uses_the_name_does_not(self, world):
        world.start(FILES).patch("first", {USER: ("stop_4 = Step4", "stop_4 = Thrice")})
        world.patch("second", {USER: adding("Thrice(input);")})
        commit = world.upstream("Delete", {HEADER: ("int Thrice(int value);\n", "")})
        assert stale(world) == [("Thrice", None, commit)]

    def test_an_override_needs_the_method_of_its_base_class(self, world):
        world.start(FILES)
        world.patch(
            "p", {"xla/a/new.h": f'#include "{INNER}"\nclass Mine : Meter {{\n  int Reading() const override;\n}};\n'}
        )
        commit = world.upstream("Delete", {INNER: ("  int Reading() const;\n", "")})
        assert stale(world) == [("Reading", None, commit)]

    def test_the_definition_of_an_override_is_no_sign_that_its_base_class_has_the_method(self, world):
        mine = f'#include "{INNER}"\nclass Mine : Meter {{\n  int Reading() const override;\n}};\n'
        world.start(FILES).patch("p", {"xla/a/new.cc": mine + "int Mine::Reading() const { return 1; }\n"})
        commit = world.upstream("Delete", {INNER: ("  int Reading() const;\n", "")})
        assert stale(world) == [("Reading", None, commit)]

    def test_a_parameter_of_the_same_name_does_not_stand_in_for_a_function(self, world):
        world.start(FILES | {INNER: "int depth();\nvoid Dig(int depth);\n"}).patch("p", {USER: adding("depth();")})
        commit = world.upstream("Delete", {INNER: ("int depth();\n", "")})
        assert stale(world) == [("depth", None, commit)]

    def test_the_accessors_of_a_field_go_with_it(self, world):
        proto = "message Options {\n  bool fast = 1;\n  bool safe = 2;\n}\n"
        world.start(FILES | {"xla/o.proto": proto, INNER: '#include "xla/o.pb.h"\n'})
        world.patch("p", {USER: adding("Options().set_fast(Options().safe());")})
        commit = world.upstream("Reserve", {"xla/o.proto": ("bool fast = 1;", 'reserved "fast";')})
        assert stale(world) == [("set_fast", None, commit)]

    def test_an_enumerator_is_looked_for_in_its_own_enum(self, world):
        world.start(FILES | {INNER: "enum class Unit { kByte, kWord };\nenum class Step { kBit, kWord };\n"})
        world.patch("p", {USER: adding("Use(Unit::kWord, Unit::kByte, Step::kBit);")})
        commit = world.upstream("Delete", {INNER: ("kByte, kWord", "kByte")})
        assert stale(world) == [("kWord", None, commit)]


class TestMacros:
    DEFINED = "#define MUST(x) Check(x)\n"
    USERS = source(function("Other", *(f"MUST(Step{n}(input));" for n in range(3))))

    @pytest.mark.parametrize("still_used", [True, False])
    def test_a_deleted_macro_is_stale_unless_xla_still_uses_it_from_another_library(self, world, still_used):
        world.start(FILES | {INNER: self.DEFINED, OTHER: self.USERS}).patch("p", {USER: adding("MUST(input);")})
        edits = {INNER: '#include "absl/must.h"\n'} | ({} if still_used else {OTHER: "// MUST is gone.\n"})
        commit = world.upstream("Delete the macro", edits)
        assert stale(world) == ([] if still_used else [("MUST", None, commit)])

    @pytest.mark.parametrize("renamed", [True, False])
    def test_another_librarys_macro_is_stale_only_if_upstream_renamed_it(self, world, renamed):
        world.start(FILES | {"xla/a/peer.cc": self.USERS}).patch("p", {USER: adding("MUST(input);")})
        commit = world.upstream(
            "Convert", {"xla/a/peer.cc": self.USERS.replace("MUST", "LIB_MUST") if renamed else None}
        )
        assert stale(world) == ([("MUST", "LIB_MUST", commit)] if renamed else [])


class TestVariables:
    def test_a_variable_is_renamed_in_its_own_function_only(self, world):
        world.start(FILES).patch("p", {USER: [adding("Use(input);"), ("  int stop_5", "  Use(input);\n  int stop_5")]})
        run = function("Run")
        commit = world.upstream("Rename", {USER: (run, run.replace("input", "operand"))})
        assert stale(world) == [("input", "operand", commit)]
        assert "Use(operand);\n  int run_5" in world.carried(USER) and "Use(input);\n  int stop_5" in world.read(USER)

    def test_a_variable_that_holds_something_else_is_no_replacement(self, world):
        lines = ("int limit = Limit(input);", "Use(limit);", *(f"Step{n}();" for n in range(8)))
        world.start({USER: source(function("Run", *lines))}).patch("p", {USER: ("Step7()", "Step7(limit)")})
        commit = world.upstream("Change", {USER: [("limit = Limit", "count = Count"), ("Use(limit", "Use(count")]})
        assert stale(world) == [("limit", None, commit)]

    @pytest.mark.parametrize("now_global", [True, False])
    def test_a_deleted_variable_is_stale_unless_the_file_declares_it(self, world, now_global):
        world.start(FILES | {USER: FILES[USER].replace("run_1", "limit").replace("stop_1", "limit")})
        world.patch("p", {USER: ("  return run_8", "  Use(limit);\n  return run_8")})
        edits = [("  int limit = Step1(input);\n  int run_2", "  int run_2")]
        edits += [("namespace xla {\n", "namespace xla {\nconst int limit = 1;\n")] if now_global else []
        commit = world.upstream("Delete", {USER: edits})
        assert stale(world) == ([] if now_global else [("limit", None, commit)])


MOVE = {"xla/zz/extra.h": Moved(EXTRA), EXTRA_BUILD: target("other"), "xla/zz/BUILD": target("extras", hdrs="extra.h")}


class TestIncludesAndLabels:
    def test_a_moved_header_and_its_target_are_rewritten_and_sorted_into_place(self, world):
        world.start(FILES).patch(
            "p", {USER: [including(EXTRA), adding("Extra1(1, 2);")], BUILD: depending("//xla/b:extra")}
        )
        commit = world.upstream("Move", MOVE)
        assert sorted(stale(world)) == [("//xla/b:extra", "//xla/zz:extras", commit), (EXTRA, "xla/zz/extra.h", commit)]
        assert '#include "xla/z/last.h"\n#include "xla/zz/extra.h"\n' in world.carried(USER)
        assert '":util",\n        "//xla/z:last",\n        "//xla/zz:extras",\n' in world.read(BUILD)

    def test_a_replacement_that_the_list_has_already_is_not_listed_twice(self, world):
        alias = 'alias(\n    name = "old",\n    actual = "//xla/z:last",\n)\n'
        world.start(FILES | {EXTRA_BUILD: alias, "xla/z/BUILD": target("last")})
        world.patch("p", {BUILD: depending("//xla/b:old"), USER: adding("Last();")})
        commit = world.upstream("Delete the alias", {EXTRA_BUILD: target("other")})
        assert stale(world) == [("//xla/b:old", "//xla/z:last", commit)]
        assert world.carried(BUILD) == FILES[BUILD]

    def test_deleted_ones_have_no_replacement(self, world):
        world.start(FILES).patch("p", {USER: including(EXTRA), BUILD: depending("//xla/b:extra")})
        commit = world.upstream("Delete", {EXTRA: None, EXTRA_BUILD: target("other")})
        assert sorted(stale(world)) == [("//xla/b:extra", None, commit), (EXTRA, None, commit)]

    def test_external_generated_and_the_series_own_are_not_stale(self, world):
        world.start(FILES | {"xla/p/BUILD": target("p_proto"), "xla/p/p.proto": "message P {}\n"})
        world.patch("first", {"xla/b/mine.h": "int Mine();\n", "xla/c/BUILD": target("mine")})
        includes = [including(path) for path in ("absl/x.h", "xla/p/p.pb.h", "xla/ops.h.inc", "xla/b/mine.h")]
        labels = [depending(label) for label in ("@absl//x", "//xla/p:p_proto_cc", "//xla/b:other_gpu", "//xla/c:mine")]
        world.patch("second", {USER: includes, BUILD: labels})
        world.upstream("Move", MOVE)
        assert stale(world) == []

    def test_a_copied_library_is_checked_while_xla_has_the_copy(self, world):
        one, two = "third_party/tsl/tsl/one.h", "third_party/tsl/tsl/two.h"
        world.start(FILES | {one: "int One();\n", two: "int Two();\n"}).patch("p", {USER: including("tsl/one.h")})
        commit = world.upstream("Move", {"xla/tsl/one.h": Moved(one)})
        assert stale(world) == [("tsl/one.h", "xla/tsl/one.h", commit)]
        world.upstream("Fetch the library instead", {two: None})
        assert stale(world) == []

    def test_a_rule_must_still_be_loaded_and_a_loaded_symbol_still_defined(self, world):
        load = 'load("//xla:defs.bzl", "my_test")\n'
        rules = "def my_test(name):\n    pass\n\ndef my_tool(name):\n    pass\n"
        world.start(
            FILES | {"xla/BUILD": "\n", "xla/defs.bzl": rules, BUILD: load + FILES[BUILD] + 'my_test(name = "t")\n'}
        )
        new = 'load("//xla:defs.bzl", "my_test", "my_tool")\n\nmy_tool(name = "x")\n'
        world.patch(
            "p",
            {
                BUILD: ('cc_library(\n    name = "util"', 'my_test(name = "u")\n\ncc_library(\n    name = "util"'),
                "xla/c/BUILD": new,
            },
        )
        commit = world.upstream("Tidy", {BUILD: FILES[BUILD], "xla/defs.bzl": "def my_test(name):\n    pass\n"})
        assert sorted(stale(world)) == [("my_test", None, commit), ("my_tool", None, commit)]


class TestClones:
    @pytest.fixture
    def world(self, world):
        world.start(FILES).patch("p", {USER: adding("Twice(input);")})
        world.upstream("Earlier", {"notes": "x\n"})
        world.renamed = rename_twice(world)
        return world

    @pytest.mark.parametrize("options", [["--bare"], ["--filter=blob:none", "--sparse"]], ids=["bare", "partial"])
    def test_no_work_tree_is_needed(self, world, options):
        folder = world.clone("clone", *options, "--branch=main")
        assert stale(world, "--fetch", xla=folder) == [("Twice", "Doubled", world.renamed)]

    def test_a_shallow_clone_gives_the_name_without_its_commit(self, world):
        folder = world.clone("clone", "--depth=1", "--branch=main")
        git(folder, "fetch", "-q", "--depth=1", "origin", world.base)
        assert stale(world, xla=folder) == [("Twice", "Doubled", None)]

    def test_apply_refuses_in_a_folder_with_no_history(self, world):
        git(world.xla, "checkout", "-q", "--detach", "main")
        shutil.copytree(world.xla, world.root / "archive", ignore=shutil.ignore_patterns(".git"))
        refusal = world.run("apply", "--objects", world.xla, xla=world.root / "archive", code=1)
        assert "Twice is not in the target" in refusal.text


class TestReplay:
    """The patch rewrites a line on which upstream changed a name."""

    LINE = "  int run_4 = Twice(input);\n"
    FILES = FILES | {USER: FILES[USER].replace("run_4 = Step4", "run_4 = Twice")}

    def test_a_rename_turns_the_conflict_into_a_result_to_review(self, world):
        world.start(self.FILES).patch("p", {USER: (self.LINE, "")})
        world.upstream("Rename", dict.fromkeys((HEADER, USER), ("Twice", "Doubled")))
        [patch] = world.status()["patches"]
        assert (patch["verdict"], patch["summary"]) == ("review", "upstream renamed Twice to Doubled")
        assert world.carried(USER) == self.FILES[USER].replace(self.LINE, "")

    @pytest.mark.parametrize(
        ("ours", "theirs"),
        [
            ("", {USER: ("Twice", "Thrice")}),
            ("  int run_4 = Thrice(input);\n", dict.fromkeys((HEADER, USER), ("Twice", "Doubled"))),
            ("", {HEADER: ("Twice", "Doubled"), USER: ("Twice(input)", "Doubled(input) + 1")}),
        ],
        ids=["one call changed", "both replace the name", "more than a rename"],
    )
    def test_anything_else_stays_a_conflict(self, world, ours, theirs):
        world.start(self.FILES).patch("p", {USER: (self.LINE, ours)})
        world.upstream("Change", theirs)
        assert world.verdicts() == {"p": "conflict"}

    def test_a_dependency_that_the_patch_makes_conditional_is_followed_to_its_new_package(self, world):
        edit = (
            '        ":util",\n        "//xla/z:last",\n    ]',
            '        ":util",\n    ] + if_gpu(["//xla/z:last"], [])',
        )
        world.start(FILES).patch("p", {BUILD: edit})
        world.upstream("Move", {BUILD: ("//xla/z:last", "//xla/y:last")})
        assert "upstream renamed //xla/z:last to //xla/y:last" in world.run("status", "p", code=1).text
        assert world.carried(BUILD) == FILES[BUILD].replace(*edit).replace("/z:", "/y:")
