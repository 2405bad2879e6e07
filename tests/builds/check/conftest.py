import programs
import pytest
import toy_xla


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return toy_xla.make_wheel(tmp_path_factory.mktemp("wheel"), programs.need("c++"))


@pytest.fixture
def check(world, wheel, monkeypatch):
    """Runs `check` on the toy XLA, and gives its JSON."""
    monkeypatch.delenv("CXX", raising=False)
    world.start(toy_xla.FILES)
    return lambda *args, code=0: world.run("check", "--json", "--wheel", wheel, *args, code=code).json
