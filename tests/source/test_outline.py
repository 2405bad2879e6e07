import pytest

from xlapatch.source.outline import scope_at, scopes_named

# Each line ends in the name that it should be found in.
CPP = """\
#include "a.h"                                     @
namespace {                                        @
template <typename T>
absl::StatusOr<std::function<void(int)>>
Maker::Make(T value) {                             @Maker::Make
#if GOOGLE_CUDA                                    @Maker::Make
  return Other(value);                             @Maker::Make
#endif                                             @Maker::Make
}                                                  @Maker::Make
// Between.                                        @
/*static*/ bool Thunk::Check(                      @Thunk::Check
    int a) {                                       @Thunk::Check
}                                                  @Thunk::Check
class Visitor : public Base {                      @Visitor
 public:                                           @Visitor
  int Handle(int a) override {                     @Visitor::Handle
    return a;                                      @Visitor::Handle
  }                                                @Visitor::Handle
  int field_;                                      @Visitor
};                                                 @Visitor
TEST_F(SuiteTest,                                  @SuiteTest.Case
       Case) {                                     @SuiteTest.Case
  auto hlo = R"(                                   @SuiteTest.Case
ENTRY main(a) {                                    @SuiteTest.Case
}                                                  @SuiteTest.Case
)";                                                @SuiteTest.Case
  Run(hlo);                                        @SuiteTest.Case
}                                                  @SuiteTest.Case
}  // namespace                                    @
"""
STARLARK = """\
load("//a.bzl", "b")                               @
cc_library(                                        @target
    name = "target",                               @target
    deps = [":b"],                                 @target
)                                                  @target
def macro(name):                                   @macro
    pass                                           @macro
LIST = [                                           @LIST
]                                                  @LIST
"""


@pytest.mark.parametrize("sample", [CPP, STARLARK])
def test_each_line_is_found_in_its_definition(sample):
    rows = [line.partition("@") for line in sample.splitlines()]
    data = "".join(f"{code.rstrip()}\n" for code, _, _ in rows).encode()
    for index, (code, marked, name) in enumerate(rows):
        if marked:
            assert getattr(scope_at(data, index), "name", "") == name, code
            assert not name or [scope.name for scope in scopes_named(data, name)] == [name]


def test_the_gap_above_a_function_is_not_in_it():
    data = b"int A() {\n}\nint B() {\n}\n"
    assert scope_at(data, 2, between=True) is None
    assert scope_at(data, 3, between=True).name == "B"
