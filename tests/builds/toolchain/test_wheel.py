import pytest
from world import write

from xlapatch.builds.toolchain.wheel import Wheel


@pytest.mark.parametrize("repository", ["{}", "{}+", "xla++extension+{}"])
def test_dependencies_are_found_under_either_naming_and_none_stands_in_for_the_system(tmp_path, repository):
    headers = {
        "protobuf": "src/message.h",
        "cuda_cccl": "libcudacxx/include/nv/target",
        "python_3_11": "include/zlib.h",
    }
    write(tmp_path / "include/external", {f"{repository.format(name)}/{path}": "" for name, path in headers.items()})
    folders = list(Wheel("toy", tmp_path).dependency_folders())
    found = [name for name in ("message.h", "nv/target", "zlib.h") if any((one / name).is_file() for one in folders)]
    assert found == ["message.h", "nv/target"]
