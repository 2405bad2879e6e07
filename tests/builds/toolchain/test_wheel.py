import pytest
from world import write

from xlapatch.builds.toolchain.wheel import Wheel


@pytest.mark.parametrize("repository", ["{}", "{}+", "xla++extension+{}"])
def test_dependencies_are_found_under_either_naming_and_none_stands_in_for_the_system(world, repository):
    headers = {
        "protobuf": "src/message.h",
        "cuda_cccl": "libcudacxx/include/nv/target",
        "cuda_nccl": "include/nccl.h",
        "python_3_11": "include/zlib.h",
    }
    write(world.root / "include/external", {f"{repository.format(name)}/{path}": "" for name, path in headers.items()})
    folders = list(Wheel("toy", world.root).dependency_folders())
    wanted = ["message.h", "nv/target", "third_party/nccl/nccl.h"]
    assert [name for name in (*wanted, "zlib.h") if any((one / name).is_file() for one in folders)] == wanted
