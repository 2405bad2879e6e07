"""A patch and upstream are each right alone, and wrong together. Each rule has cases to catch, and near misses."""

import pytest

from xlapatch.carry.change import carry_change
from xlapatch.carry.checks.result import check_result
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import RebuiltChange, RebuiltPatch
from xlapatch.system.trees import File, FileChange

USER, HEADER, OTHER, BUILD, PROTO = "xla/a.cc", "xla/a.h", "xla/b.cc", "xla/BUILD", "xla/xla.proto"
INCLUDE = f'#include "{HEADER}"\n\n'


class Files(dict):
    """A tree in memory."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def get(self, path):
        return File(self[path].encode()) if path in self else None

    def files_under(self, folder):
        return (path for path in self if path.startswith(f"{folder}/"))


def findings(base, ours, theirs):
    """Merge and check with no history. `ours` and `theirs` have only the files that they change."""
    before, after = Files(base), Files(ours)
    change = tuple(FileChange(path, path, before.get(path), after.get(path)) for path in ours)
    target = TargetTree(Files(base | theirs), None)
    result = carry_change(change, target)
    assert not result.conflicts
    checked = check_result(RebuiltPatch(None, None, 1, RebuiltChange(change)), result, target, before)
    return [(note.method, note.text) for note in checked.notes[len(result.notes) :]]


def both_add(path, template, ours, theirs):
    """The patch puts its lines at OURS in the template, and upstream at THEIRS."""

    def text(ours="", theirs=""):
        return {path: template.replace("OURS", ours).replace("THEIRS", theirs)}

    return findings(text(), text(ours=ours), text(theirs=theirs))


def methods(found):
    return [method for method, _ in found]


class TestDuplicates:
    FIELDS = "".join(f"  bool option_{n} = {n};\n" for n in range(1, 9))
    MESSAGE = f"message Options {{\nTHEIRS{FIELDS}OURS}}\n"

    def test_each_taken_number_is_named_with_both_fields_and_a_free_number_of_its_own(self):
        ours, theirs = "  bool mine = 9;\n  int32 more = 10;\n", "  bool a = 9;\n  bool b = 10;\n  reserved 11 to 12;\n"
        first, second = both_add(PROTO, self.MESSAGE, ours, theirs)
        assert first == (
            "duplicate",
            "the number 9 of Options is there twice: the patch's on line 13 (mine), and another on line 2 (a);"
            " 13 is free",
        )
        assert "the number 10" in second[1] and second[1].endswith("14 is free")

    def test_a_taken_number_is_named_in_a_file_that_conflicts_too(self, world):
        world.start({PROTO: f"message Options {{\n{self.FIELDS}  // Next id: 9\n}}\n", USER: "\n"})
        world.patch("p", {PROTO: ("  // Next id: 9", "  bool mine = 9;\n  // Next id: 10"), USER: "int a;\n"})
        world.upstream("Add", {PROTO: ("  // Next id: 9", "  bool a = 9;\n  bool b = 10;\n  // Next id: 11")})
        [patch] = world.status()["patches"]
        [text] = [note["text"] for note in patch["notes"] if note["method"] == "duplicate"]
        assert patch["verdict"] == "conflict" and "the number 9" in text and text.endswith("11 is free")

    @pytest.mark.parametrize(("announced", "free"), [(15, 15), (9, 501)])
    def test_the_free_number_is_the_one_that_upstream_announces_unless_that_is_taken(self, announced, free):
        theirs = f"  bool a = 9;\n  bool extra = 500;\n  // Next id: {announced}\n"
        [(_, text)] = both_add(PROTO, self.MESSAGE, "  bool mine = 9;\n", theirs)
        assert text.endswith(f"; {free} is free")

    @pytest.mark.parametrize(
        ("theirs", "clashes"),
        [
            ("  reserved 9;\n", True),
            ("  reserved 20, 9 to 11;\n", True),
            ('  reserved "mine";\n', True),
            ("  bool mine = 10;\n", True),
            ("  oneof kind {\n    bool a = 9;\n  }\n", True),
            ("  map<string, int32> long_name =\n      9 [deprecated = true];\n", True),
            ("  bool a = 10;\n", False),
            ("  // bool a = 9;\n", False),
            ("  int32 a = 10 [default = 9];\n", False),
            ("  message Inner {\n    bool mine = 9;\n  }\n", False),
            ("  enum Mode {\n    FAST = 9;\n  }\n", False),
        ],
    )
    def test_a_field_clashes_only_within_its_own_message(self, theirs, clashes):
        assert methods(both_add(PROTO, self.MESSAGE, "  bool mine = 9;\n", theirs)) == ["duplicate"] * clashes

    @pytest.mark.parametrize(("option", "clashes"), [("", True), ("  option allow_alias = true;\n", False)])
    def test_a_protos_enum_takes_each_value_once_unless_it_allows_aliases(self, option, clashes):
        enum = f"enum Mode {{\n{option}THEIRS{self.FIELDS.replace('bool ', '')}OURS}}\n"
        assert bool(both_add(PROTO, enum, "  MINE = 9;\n", "  NEW = 9;\n")) == clashes

    STEPS = "".join(f"  Step{n}();\n" for n in range(8))
    FUNCTION = f"void Run(int input) {{\nTHEIRS{STEPS}OURS}}\n"
    CASES = "".join(f"    case Op::k{n}:\n      return {n};\n" for n in range(4))
    SWITCH = f"int Run(Op op) {{\n  switch (op) {{\nTHEIRS{CASES}OURS  }}\n}}\n"
    SWITCHES = f"int Run(Op op) {{\n  switch (op) {{\nTHEIRS{CASES}  }}\n  switch (op) {{\n{CASES}OURS  }}\n}}\n"
    ENUM = "enum class Op {\nTHEIRS" + "".join(f"  kOp{n} = {n},\n" for n in range(1, 9)) + "OURS};\n"
    CLASS = "class Pass {\n public:\nTHEIRS" + "".join(f"  void Step{n}();\n" for n in range(8)) + "OURS};\n"
    FILE = f"namespace xla {{\nTHEIRSvoid Run() {{\n{STEPS}}}\nOURS}}  // namespace xla\n"

    @pytest.mark.parametrize(
        ("template", "ours", "theirs", "what"),
        [
            (FUNCTION, "  int count = 1;\n", "  const auto& count = Count();\n", "count"),
            (FUNCTION, "  Shape shape(F32);\n", "  TF_ASSIGN_OR_RETURN(Shape shape, Infer());\n", "shape"),
            (FUNCTION, "  int count = 1;\n", "  if (input) {\n    int count = 2;\n  }\n", None),
            (FUNCTION, "  for (int i = 0; i < 2; ++i) {\n  }\n", "  for (int i = 0; i < 3; ++i) {\n  }\n", None),
            (FUNCTION, "  int count = 1;\n", "  Use(input * count, a < count);\n", None),
            (FUNCTION, "#if ROCM\n  int count = 1;\n#endif\n", "#if CUDA\n  int count = 2;\n#endif\n", None),
            (FUNCTION, "#if ROCM\n  int count = 1;\n#endif\n", "  int count = 2;\n", "count"),
            (SWITCH, "    case Op::kNew:\n      return 9;\n", "    case xla::Op::kNew:\n", "the label `case kNew`"),
            (SWITCH, "    default:\n      return 9;\n", "    default:\n      break;\n", "the label `default`"),
            (SWITCH, "    case Op::kNew:\n      return 9;\n", "    case Op::kOther:\n", None),
            (SWITCHES, "    case Op::kNew:\n      return 9;\n", "    case Op::kNew:\n", None),
            (ENUM, "  kMine = 9,\n", "  kNew = 0x9,\n", "the value 9 of Op"),
            (ENUM, "  kMine,\n", "  kNew = 9,\n", "the value 9 of Op"),
            (ENUM, "  kMine = 9,\n", "  kMine = 10,\n", "kMine"),
            (ENUM, "  kMine = 1 << 4,\n", "  kNew = 1 << 4,\n", "the value 1 << 4 of Op"),
            (ENUM, "  kMine = 9,\n", "  kNew = 10,\n", None),
            (CLASS, "  bool fast_ = false;\n", "  int fast_;\n", "fast_"),
            (CLASS, "  bool Fits(int size);\n", "  bool Fits(int bytes);\n", "Fits(int)"),
            (CLASS, "  bool Fits(int size);\n", "  bool Fits(Shape shape);\n", None),
            (CLASS, "  bool Fits(int size);\n", "  bool Fits(int size) const;\n", None),
            (FILE, "constexpr int kLimit = 1;\n", "constexpr int kLimit = 2;\n", "kLimit"),
            (FILE, "constexpr int kLimit = 1;\n", "namespace a {\nconstexpr int kLimit = 2;\n}\n", None),
            (FILE, "int Limit();\n", "int Limit();\n", None),
        ],
    )
    def test_cpp(self, template, ours, theirs, what):
        found = [text.partition(" is there twice")[0] for _, text in both_add(USER, template, ours, theirs)]
        assert found == [what] * bool(what)

    def test_a_local_clashes_with_a_new_parameter(self):
        template = self.FUNCTION.replace("THEIRS", "").replace("input", "inputTHEIRS")
        assert methods(both_add(USER, template, "  int count = 1;\n", ", int count")) == ["duplicate"]

    DEPS = "".join(f'        "//dep:d{n}",\n' for n in range(8))
    TARGET = f'cc_library(\n    name = "a",\nTHEIRS    deps = [\n{DEPS}    ],\nOURS)\n'
    PARTS = f'cc_library(\n    name = "a",\n    deps = [\nTHEIRS{DEPS}    ] + if_rocm([\nOURS    ]),\n)\n'
    BRANCHES = PARTS.replace("= [", "= if_cuda([").replace("] +", "]) +")
    TOP = f'THEIRScc_library(\n    name = "a",\n    deps = [\n{DEPS}    ],\n)\nOURS'

    @pytest.mark.parametrize(
        ("template", "ours", "theirs", "what"),
        [
            (TARGET, '    tags = ["rocm"],\n', '    tags = ["gpu"],\n', "the attribute tags"),
            (TARGET, '    data = [":b"],\n', '    srcs = [":b"],\n', None),
            (PARTS, '        ":b",\n', '        "//xla:b",\n', "the label //xla:b"),
            (BRANCHES, '        ":b",\n', '        ":b",\n', None),
            (TOP, 'load(":x.bzl", "b")\n', 'load(":y.bzl", "c", b = "repo")\n', "the load of b"),
            (TOP, 'load(":x.bzl", b = "repo")\n', 'load(":y.bzl", c = "repo")\n', None),
            (TOP, 'alias(name = "b")\n', 'filegroup(name = "b")\n', "the target b"),
        ],
    )
    def test_starlark(self, template, ours, theirs, what):
        found = [text.partition(" is there twice")[0] for _, text in both_add(BUILD, template, ours, theirs)]
        assert found == [what] * bool(what)

    def test_what_the_patch_has_twice_as_it_was_written_is_no_clash_with_upstream(self):
        assert both_add(USER, self.ENUM, "  kLast = 8,\n", "  kNew = 10,\n") == []


def calling(line, old, new, parameters="Buffer a, Buffer b"):
    """The patch adds `line` to a function, and upstream changes the header from `old` to `new`."""
    user = f"{INCLUDE}void Run({parameters}) {{\n  One();\n%s  Two();\n}}\n"
    return findings({HEADER: old + "\n", USER: user % ""}, {USER: user % f"  {line}\n"}, {HEADER: new + "\n"})


def classes(**members):
    return "".join(f"class {name} {{\n public:\n  {member}\n}};\n" for name, member in members.items())


class TestChangedDeclarations:
    COPY = "void Copy(Buffer from, Buffer to);"

    @pytest.mark.parametrize(
        ("new", "changed"),
        [
            ("void Copy(Stream* stream, Buffer from, Buffer to);", True),
            ("void Copy(Buffer from);", True),
            ("void Copy(Buffer* from, Buffer to);", True),
            ("void Copy(Buffer to, Buffer from);", True),
            ("void Copy(Shape from, Buffer to);", True),
            ("void Copy(const Buffer& source, ns::Buffer target);", False),
            ("void Copy(Buffer from, Buffer to, std::map<int, int> sizes = {});", False),
            ("void Copy(Buffer from, std::optional<Buffer> to);", False),
            ("absl::Status Copy(Buffer from, Buffer to);", False),
            ("template <typename... T>\nvoid Copy(T... buffers);", False),
            (f"{COPY}\nvoid Copy(Buffer only);", False),
            ("class Memory {};\nusing Buffer = Memory;\nvoid Copy(Memory from, Memory to);", False),
        ],
    )
    def test_a_call_must_still_fit(self, new, changed):
        assert methods(calling("Copy(a, b);", self.COPY, new)) == ["changed-declaration"] * changed

    @pytest.mark.parametrize(
        ("line", "old", "new", "changed"),
        [
            ("int n = Size(a);", "int Size(Buffer b);", "absl::StatusOr<int> Size(Buffer b);", True),
            ("int n = Size(a);", "int Size(Buffer b);", "int64_t Size(Buffer b);", False),
            ('Name("a");', "void Name(const std::string& n);", "void Name(absl::string_view n);", False),
            ("Fill(a);", "void Fill(Buffer b, int n = 0);", "void Fill(Buffer b, int n);", True),
            ("Fill(a, 1);", "void Fill(Buffer b, int n = 0);", "void Fill(Buffer b, int n);", False),
            ("Pass pass(a);", classes(Pass="Pass(Buffer b);"), classes(Pass="Pass(Buffer b, int n);"), True),
            ("p.AddPass<Pass>(a);", classes(Pass="explicit Pass(Buffer b);"), classes(Pass="Pass();"), True),
            ("Pass* pass;", classes(Pass="Pass(Buffer b);"), classes(Pass="Pass(Buffer b, int n);"), False),
            ("Box<int> box;", "template <class T>\nclass Box {};", "template <class T, int N>\nclass Box {};", True),
            ("Box<int> b;", "template <class T>\nclass Box {};", "template <class T, int N = 1>\nclass Box {};", False),
            ("Id id = 1;", "using Id = int;", "struct Id {};", True),
            ("Id id = 1;", "using Id = int;", "using Id = int64_t;", False),
            ("Id id;", "class Id {};", "class Key {};\nusing Id = Key;", False),
            ("std::get<A>(Chip());", "using Any = std::variant<A>;\nAny Chip();", "class Any {};\nAny Chip();", True),
            ("Use(Chip());", "using Any = std::variant<A>;\nAny Chip();", "class Any {};\nAny Chip();", False),
        ],
    )
    def test_results_defaults_constructors_templates_and_types(self, line, old, new, changed):
        assert methods(calling(line, old, new)) == ["changed-declaration"] * changed

    @pytest.mark.parametrize(
        ("parameter", "line", "expected"),
        [
            ("const Buffer& a", "a.size(1);", True),
            ("std::unique_ptr<Buffer> a", "a->size(1);", True),
            ("Derived* a", "a->size(1);", True),
            ("Holder a", "a.buffer().size(1);", True),
            ("Shape a", "a.size(1);", False),
            ("std::vector<Buffer> a", "a.size(1);", False),
            ("auto a", "a.size(1);", False),
        ],
    )
    @pytest.mark.parametrize(("member", "method"), [("int size();", "changed-declaration"), ("int n;", "stale-name")])
    def test_a_member_is_looked_for_in_its_own_class(self, parameter, line, expected, member, method):
        rest = classes(Shape="int size(int axis);", Holder="Buffer& buffer();") + "class Derived : public Buffer {};"
        old, new = classes(Buffer="int size(int axis);") + rest, classes(Buffer=member) + rest
        assert methods(calling(line, old, new, parameter)) == [method] * expected

    @pytest.mark.parametrize(
        ("new", "expected"),
        [
            ("virtual bool Run(Module* module, int level = 0);", ["changed-declaration"]),
            ("bool Run(Module* module);", ["changed-declaration"]),
            ("virtual bool Run(Module* renamed) = 0;", []),
        ],
    )
    def test_an_override_must_match_a_virtual_method(self, new, expected):
        mine = INCLUDE + "class Mine : public Pass {\n  bool Run(Module* module) override;\n};\n"
        old = classes(Pass="virtual bool Run(Module* module);")
        assert methods(findings({HEADER: old}, {OTHER: mine}, {HEADER: classes(Pass=new)})) == expected

    def test_a_member_is_found_through_an_alias_of_a_mixin(self):
        new = classes(Base="int size();") + "class Mixin : public T {};\nusing Buffer = Mixin<Base>;"
        assert calling("a.size();", classes(Buffer="int size();"), new) == []

    @pytest.mark.parametrize("upstream_calls", [True, False])
    def test_a_function_that_upstream_calls_too_is_declared_somehow(self, upstream_calls):
        user = INCLUDE + "void Run() {\n%s}\n\nvoid Other() {\n  One();\n  Two();\n%s}\n"
        call, namesake = "  Make();\n", classes(Factory="void Make();")
        base = {HEADER: "void Make();\n" + namesake, USER: user % ("", "")}
        theirs = {HEADER: '#include "generated.h.inc"\n' + namesake, USER: user % ("", call * upstream_calls)}
        assert bool(findings(base, {USER: user % (call, "")}, theirs)) != upstream_calls

    def test_a_member_that_moved_to_an_unrelated_class_is_gone(self):
        old, new = classes(Buffer="int size();", Shape="int n;"), classes(Buffer="int n;", Shape="int size();")
        assert calling("a.size();", old, new) == [("stale-name", "size is not in the target")]

    def test_a_member_that_moved_to_a_base_class_is_still_there(self):
        new = classes(Base="int size();") + "class Buffer : public ns::Base {};"
        assert calling("a.size();", classes(Buffer="int size();"), new) == []

    def test_a_member_in_the_arguments_of_a_macro_must_be_one_of_that_struct(self):
        header = "struct A {\n%s  int b;\n  int c;\n  int d;\n};\nTRAITS(A, %s);\nstruct B {\n  int size;\n};\n"
        size = "  int size;\n"
        found = findings(
            {HEADER: header % (size, "d")}, {HEADER: header % (size, "size")}, {HEADER: header % ("", "d")}
        )
        assert found == [("stale-name", "size is not in the target")]

    def test_the_note_has_both_declarations_and_the_commit(self, world):
        world.start({HEADER: self.COPY + "\n", USER: INCLUDE + "void Run() {\n}\n"})
        world.patch("p", {USER: ("}", "  Copy(a, b);\n}")})
        commit = world.upstream("Change", {HEADER: ("(", "(Stream* on, ")})
        [patch] = world.status()["patches"]
        assert (patch["verdict"], patch["summary"]) == (
            "review",
            f"line 4 was written for `void Copy(Buffer from, Buffer to)`, which {commit[:10]} changed;"
            f" {HEADER}:1 has `void Copy(Stream* on, Buffer from, Buffer to)`",
        )

    def test_a_call_is_compared_with_the_declaration_that_an_earlier_patch_gave_it(self, world):
        world.start({HEADER: self.COPY + "\n", USER: INCLUDE + "void Run() {\n}\n"})
        world.patch("first", {HEADER: ("Buffer to", "Buffer* to")})
        world.patch("second", {USER: ("}", "  Copy(a, &b);\n}")})
        world.upstream("Elsewhere", {OTHER: "int n;\n"})
        assert world.verdicts() == {"first": "clean", "second": "clean"}


def notes(world, *args):
    patch = world.status(*args)["patches"][-1]
    found = [(note["method"], note["text"]) for note in patch["notes"] if note["method"] != "three-way"]
    assert (patch["verdict"] == "review") == bool(found)
    return found


class TestStillUsed:
    DECLARED = "int WarpSize();\nint Bytes(Shape shape);\nint Bytes(Layout layout);\n#define LANES 32\n"

    @pytest.mark.parametrize(
        ("edit", "user", "what"),
        [
            (("WarpSize", "WaveSize"), INCLUDE + "int n = WarpSize();\n", "removes WarpSize"),
            (("#define LANES 32\n", ""), INCLUDE + "int n = LANES;\n", "removes LANES"),
            (("WarpSize(", "WarpSize(Chip chip"), INCLUDE + "int n = WarpSize();\n", "changes `int WarpSize()`"),
            (
                ("int Bytes(Shape shape);\n", ""),
                INCLUDE + "int F(Shape s) { return Bytes(s); }\n",
                "changes `int Bytes(Shape shape)`",
            ),
            (("int Bytes(Shape shape);\n", ""), INCLUDE + "int F(Layout l) { return Bytes(l); }\n", None),
            (("WarpSize(", "WarpSize(int chip = 0"), INCLUDE + "int n = WarpSize();\n", None),
            (("WarpSize", "WaveSize"), INCLUDE + "// WarpSize() would do.\n", None),
            (("WarpSize", "WaveSize"), "int WarpSize();\n\nint n = WarpSize();\n", None),
            (None, INCLUDE, f"removes {HEADER}"),
        ],
    )
    def test_a_new_file_needs_what_the_patch_takes_from_a_header(self, world, edit, user, what):
        world.start({HEADER: self.DECLARED}).patch("p", {HEADER: edit})
        world.upstream("Add a user", {OTHER: user})
        line = len(user.strip().splitlines())
        assert notes(world) == [("still-used", f"the patch {what}, which the target uses at {OTHER}:{line}")] * bool(
            what
        )

    def test_a_use_that_the_base_has_too_is_left_to_the_series(self, world):
        world.start({HEADER: self.DECLARED, OTHER: INCLUDE + "int n = WarpSize();\n"})
        world.patch("p", {HEADER: ("WarpSize", "WaveSize")})
        world.upstream("Edit the user", {OTHER: ("int n", "int m;\nint n")})
        assert notes(world) == []

    @pytest.mark.parametrize(("function", "clashes"), [("Run", True), ("Stop", False)])
    def test_a_local_variable(self, function, clashes):
        steps = TestDuplicates.STEPS
        base = f"void Run() {{\n  int count = 1;\n{steps}  //Run\n}}\n\nvoid Stop(int count) {{\n  //Stop\n}}\n"
        ours, theirs = base.replace("  int count = 1;\n", ""), base.replace(f"//{function}", "Use(count);")
        assert methods(findings({USER: base}, {USER: ours}, {USER: theirs})) == ["still-used"] * clashes

    def test_an_enumerator(self, world):
        world.start({HEADER: "enum class Op {\n  kAdd,\n  kSub,\n};\n"}).patch("p", {HEADER: ("  kAdd,\n", "")})
        world.upstream("Use it", {OTHER: INCLUDE + "Op op = Op::kAdd;\n"})
        assert notes(world) == [("still-used", f"the patch removes kAdd, which the target uses at {OTHER}:3")]

    @pytest.mark.parametrize(("rule", "clashes"), [("my_test", True), ("cc_test", False)])
    def test_a_load(self, rule, clashes):
        load, rest = 'load(":defs.bzl", "my_test")\n', "".join(f'alias(name = "a{n}")\n' for n in range(8))
        found = findings({BUILD: load + rest}, {BUILD: rest}, {BUILD: f'{load}{rest}{rule}(name = "my_test")\n'})
        assert methods(found) == ["still-used"] * clashes

    @pytest.mark.parametrize(("label", "clashes"), [("//xla:defs.bzl", True), (":defs.bzl", False)])
    def test_a_macro_that_another_file_loads(self, world, label, clashes):
        world.start({"xla/defs.bzl": "def my_test(name):\n    pass\n"}).patch("p", {"xla/defs.bzl": ("my_", "our_")})
        world.upstream("Use it", {"xla/b/BUILD": f'load("{label}", "my_test")\n'})
        assert methods(notes(world)) == ["still-used"] * clashes

    def test_an_import_in_a_file_that_the_patch_renames(self):
        body = "".join(f"step_{n}()\n" for n in range(9))
        base, theirs = Files({"a.py": f"import os\n{body}"}), Files({"a.py": f"import os\n{body}os.sync()\n"})
        change = (FileChange("a.py", "b.py", base.get("a.py"), File(body.encode())),)
        written, target = RebuiltPatch(None, None, 1, RebuiltChange(change)), TargetTree(theirs, None)
        note = check_result(written, carry_change(change, target), target, base).notes[-1]
        assert (note.path, note.text) == ("b.py", "the patch removes os, which the target uses at b.py:10")

    def test_a_field_of_a_proto(self, world):
        world.start({PROTO: "message Options {\n  bool fast_math = 1;\n}\n"})
        world.patch("p", {PROTO: ("bool fast_math = 1", "reserved 1")})
        world.upstream("Use it", {OTHER: '#include "xla/xla.pb.h"\nvoid F(Options o) { o.set_fast_math(true); }\n'})
        assert notes(world) == [("still-used", f"the patch removes set_fast_math, which the target uses at {OTHER}:2")]

    @pytest.mark.parametrize(("label", "clashes"), [("//xla:old", True), ("//other:old", False), (":old", False)])
    def test_a_target(self, world, label, clashes):
        world.start({BUILD: 'cc_library(name = "old")\n'}).patch("p", {BUILD: ("old", "new")})
        world.upstream("Use it", {"xla/b/BUILD": f'cc_library(name = "b", deps = ["{label}"])\n'})
        assert methods(notes(world)) == ["still-used"] * clashes


class TestLeftOut:
    FILES = {  # noqa: RUF012
        HEADER: classes(Meter="int low();", Gauge="int peak();"),
        USER: f"{INCLUDE}void Run(Meter meter) {{\n{TestDuplicates.STEPS}}}\n",
        BUILD: 'cc_library(name = "a")\n',
        "xla/b/BUILD": 'cc_library(\n    name = "b",\n)\n',
    }
    LAST = "  Step7();\n"

    @pytest.mark.parametrize(
        ("first", "second", "name"),
        [
            ({HEADER: ("class Meter", "int Limit();\nclass Meter")}, {USER: (LAST, "  Limit();\n")}, "Limit"),
            ({HEADER: ("int low", "int peak();\n  int low")}, {USER: (LAST, "  meter.peak();\n")}, "peak"),
            ({USER: ("  Step0", "  int low = 1;\n  Step0")}, {USER: (LAST, "  Use(low);\n")}, "low"),
            ({"xla/new.h": "int New();\n"}, {USER: ("#include", '#include "xla/new.h"\n#include')}, "xla/new.h"),
            ({BUILD: ('"a")', '"a")\nalias(name = "c")')}, {"xla/b/BUILD": (")", 'deps = ["//xla:c"])')}, "//xla:c"),
            ({HEADER: ("int peak", "int low();\n  int peak")}, {USER: (LAST, "  meter.low();\n")}, None),
            ({OTHER: "int Limit();\n"}, {USER: (LAST, "  Limit();\n")}, None),
        ],
    )
    def test_a_name_that_only_a_skipped_patch_has_is_stale_even_at_the_base(self, world, first, second, name):
        world.start(self.FILES).patch("first", first)
        world.patch("second", second)
        assert notes(world) == []
        expected = [("stale-name", f"{name} comes only from the patch first, which is left out")] * bool(name)
        assert notes(world, "--skip", "first") == expected

    def test_a_name_that_upstream_took_with_the_patch_is_there(self, world):
        edit = {HEADER: ("class Meter", "int Limit();\nclass Meter")}
        world.start(self.FILES).patch("first", edit)
        world.patch("second", {USER: (self.LAST, "  Limit();\n")})
        world.upstream("Take it", edit)
        assert world.verdicts() == {"first": "upstreamed", "second": "clean"}


class TestDependencies:
    WORKSPACE, INNER = "third_party/llvm/workspace.bzl", "third_party/llvm/fixes/backport.patch"
    FILES = {WORKSPACE: 'LLVM_COMMIT = "1111"\n# Notes.\n', "third_party/shardy/workspace.bzl": 'COMMIT = "3"\n'}  # noqa: RUF012

    def test_a_patch_for_a_dependency_was_not_tried_on_its_new_pin(self):
        found = findings(self.FILES, {self.INNER: "+x\n"}, {self.WORKSPACE: 'LLVM_COMMIT = "2222"\n'})
        text = f"{self.WORKSPACE} moved llvm from 1111 to 2222, and backport.patch was not tried on it"
        assert found == [("dependency-moved", text)]

    @pytest.mark.parametrize(
        ("ours", "theirs"),
        [
            ({INNER: "+x\n"}, {WORKSPACE: 'LLVM_COMMIT = "1111"\n'}),
            ({INNER: "+x\n"}, {"third_party/shardy/workspace.bzl": 'COMMIT = "4"\n'}),
            ({"third_party/llvm/notes.md": "x\n"}, {WORKSPACE: 'LLVM_COMMIT = "2222"\n'}),
        ],
        ids=["the same pin", "another's pin", "no patch"],
    )
    def test_nothing_else_counts(self, ours, theirs):
        assert findings(self.FILES, ours, theirs) == []

    @pytest.mark.parametrize("renamed", [True, False])
    def test_a_repository_is_stale_once_nothing_defines_or_uses_it(self, world, renamed):
        user = 'cc_library(name = "b", deps = ["@old//:log"])\n'
        world.start({"WORKSPACE": 'archive(name = "old")\n', "xla/b/BUILD": user, BUILD: "\n"})
        world.patch("p", {BUILD: 'cc_library(name = "a", deps = ["@old//:log", "@never_known//:x"])\n'})
        commit = world.upstream("Rename", dict.fromkeys(["xla/b/BUILD", *["WORKSPACE"] * renamed], ("old", "new")))
        assert notes(world) == [("stale-name", f"@old was removed by {commit[:10]}")] * renamed
