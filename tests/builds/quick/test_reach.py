"""Which includers a header's change makes the quick build compile again."""

import pytest
from world import write

from xlapatch.builds.quick.reach import Reach
from xlapatch.builds.quick.spelling import keeps_its_callers
from xlapatch.system.folder import FolderTree
from xlapatch.system.trees import File, FileChange

HEADER = """\
#ifndef BOX_H
#define BOX_H
#include "xla/base.h"
namespace xla {
class Box : public Base {
 public:
  Box(int size);
  virtual int Open();
  int Size() const { return size_; }
  int Weigh(std::function<void(int)> scale = {}) const;
  int Twice() const { return 2 * Half(); }
  int Half() const;

 private:
  int size_ ABSL_GUARDED_BY(mutex_) = 0;
};
int Count(const Box& box);
}  // namespace xla
#endif
"""
INCLUDE = '#include "xla/box.h"\n'
FILES = {
    "xla/base.h": "struct Base {\n  virtual void Close();\n};\n",
    "xla/wrap.h": INCLUDE + "inline int Wrapped(Box box) { return Count(box); }\n",
    "xla/other.h": INCLUDE + "struct Other {\n  virtual int Weigh();\n};\n",
    "xla/idle.cc": INCLUDE,
    "xla/sizes.cc": INCLUDE + "int a = Box(1).Size();\n",
    "xla/wraps.cc": '#include "xla/wrap.h"\nint b = Wrapped(1) + Box(1).Twice();\n',
    "xla/beside.cc": '#include "xla/wrap.h"\n#include "xla/other.h"\n',
    "xla/stranger.cc": "int Size();\n",
}
ALL = ["beside", "idle", "sizes", "wraps"]
METHOD = "  int Half() const;\n"


@pytest.mark.parametrize(
    ("old", "new", "compiled"),
    [
        (METHOD, METHOD + "  // Is it?\n  absl::StatusOr<bool> IsNew(int depth = 0) const;\n", []),
        (METHOD, METHOD + "  template <typename T>\n  static T* New() { if (a) { return {}; } }\n", []),
        (METHOD, METHOD + "  // A comment; with {signs}.\n", []),
        ("scale = {})", "scale = {}, int more = 0)", []),
        ("return size_;", "return -size_;", ["sizes"]),
        (METHOD, METHOD + "  int Size();\n", ["sizes"]),
        ("Count(const Box& box)", "Count(Box box)", ["wraps"]),
        (METHOD, "  long Half() const;\n", ["wraps"]),
        (METHOD, METHOD + "  virtual void Shut();\n", ALL),
        (METHOD, METHOD + "  void Close();\n", ALL),
        (METHOD, METHOD + "  Box(const Box& other);\n", ALL),
        (METHOD, METHOD + "  template <typename T> Box(T other);\n", ALL),
        (METHOD, METHOD + "  ~Box();\n", ALL),
        (METHOD, METHOD + "  bool operator==(const Box& other) const;\n", ALL),
        (METHOD, METHOD + "  int* begin();\n", ALL),
        (METHOD, METHOD + "  int weight_;\n", ALL),
        (METHOD, METHOD + "  int weight_ = Guess(1);\n", ALL),
        (METHOD, METHOD + "  std::function<int (int)> scale_;\n", ALL),
        (METHOD, METHOD + "  const int (*scale_)(int);\n", ALL),
        (METHOD, METHOD + "  int weight_ ABSL_GUARDED_BY(mutex_);\n", ALL),
        ("#define BOX_H\n", "#define BOX_H\n#define LIMIT 2\n", ALL),
    ],
)
def test_only_a_change_of_plain_functions_spares_the_includers_that_cannot_name_them(tmp_path, old, new, compiled):
    changed = HEADER.replace(old, new)
    write(tmp_path, {**FILES, "xla/box.h": changed})
    change = FileChange("xla/box.h", "xla/box.h", File(HEADER.encode()), File(changed.encode()))
    assert Reach(FolderTree(tmp_path)).affected_by(change) == [f"xla/{name}.cc" for name in compiled]


@pytest.mark.parametrize(
    "caller",
    [
        "struct Crate { Crate(Box box) { box.Size(); } };",
        "struct Crate { int size = Box(1).Size(); };",
        "struct Crate : Base { void Close() { Box(1).Size(); } };",
        "struct Crate { virtual int Size() { return Box(1).Size(); } };",
        "inline int Inner() { return Box(1).Size(); }\nstatic int size = Inner();",
        "template <class T> struct Crate { int Get() { return T().Size(); } };\nextern template struct Crate<Box>;",
        "#define SIZE(box) box.Size()",
        "REGISTER(crate, &Box::Size);",
    ],
)
def test_a_call_in_a_header_that_runs_without_being_named_reaches_all_its_includers(tmp_path, caller):
    changed = HEADER.replace("return size_;", "return -size_;")
    write(tmp_path, {**FILES, "xla/box.h": changed, "xla/other.h": f"{INCLUDE}{caller}\n"})
    change = FileChange("xla/box.h", "xla/box.h", File(HEADER.encode()), File(changed.encode()))
    assert Reach(FolderTree(tmp_path)).affected_by(change) == ["xla/beside.cc", "xla/sizes.cc"]


@pytest.mark.parametrize(
    ("old", "new", "keeps"),
    [
        ("Step(used); return Next();", "Step(used); More(used); return Next();", True),
        ("Step(used); return Next();", "Step(ignored); return Next();", False),
        ("Step(used); return Ok();", "RETURN_IF_ERROR(Step(used)); return Ok();", False),
        ("RETURN_IF_ERROR(Step(used)); return Ok();", "RETURN_IF_ERROR(Step(used)); return No();", True),
    ],
)
def test_a_caller_may_have_assumed_an_ignored_parameter_or_a_fixed_result(old, new, keeps):
    old, new = (f"Status Pass::Run(int used, bool ignored) {{\n  {body}\n}}\n".encode() for body in (old, new))
    assert keeps_its_callers("xla::Pass::Run(int, bool)", old, new) == keeps
