import programs
import pytest
import toy_runtime
from world import write


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return toy_runtime.make_wheel(tmp_path_factory.mktemp("wheel"), programs.need("clang++"))


@pytest.fixture
def quick(world, wheel, monkeypatch):
    """Runs `build --quick` on the toy XLA."""
    monkeypatch.delenv("CXX", raising=False)
    programs.isolate_pip(monkeypatch)
    world.start(toy_runtime.FILES)
    write(world.root / "headers", toy_runtime.LLVM)
    options = ("--quick", "--wheel", wheel, "--include", world.root / "headers")
    return lambda *args, code=0: world.run("build", *options, *args, code=code)


@pytest.fixture
def answers(world, wheel):
    return lambda report, *cases, **more: toy_runtime.answers(report, wheel, world.root / "unpacked", *cases, **more)
