import programs
import pytest
from world import Script, write

COMMON = "xla/hlo/ir/hlo_module.h"
HEADER = "#ifndef MODULE_H\n#define MODULE_H\n#ifndef SIZE\n#define SIZE 1\n#endif\nstruct Module {};\n#endif\n"
INCLUDE = f'#include "{COMMON}"\n'


@pytest.mark.parametrize(
    ("files", "is_used", "code"),
    [
        ({"xla/a.cc": INCLUDE + "Module module;\n"}, True, 0),
        ({"xla/a.cc": "Module forgot_the_include;\n"}, False, 1),
        ({"xla/a.cc": "#define SIZE 2\n" + INCLUDE + "static_assert(SIZE == 2);\n"}, False, 0),
        ({"xla/a.cc": INCLUDE + "int size = Module().added;\n", COMMON: ("{}", "{ int added; }")}, False, 0),
    ],
)
def test_the_common_header_is_precompiled_only_for_a_file_that_would_read_the_same(world, files, is_used, code):
    script = f'#!/bin/sh\necho "$@" >> {world.root}/log\nexec {programs.need("clang++")} "$@"\n'
    write(world.root, {"cxx": Script(script), f"tensorflow/include/{COMMON}": HEADER})
    world.start({COMMON: HEADER, "xla/a.cc": ""})
    world.patch("one", files)
    world.run("check", "--wheel", "tensorflow", "--cxx", "./cxx", code=code)
    assert ("-include-pch" in (world.root / "log").read_text()) == is_used
