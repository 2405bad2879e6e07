import functools
import http.server
import os
import signal
import threading

import hypothesis
import programs
import pytest
from forge import Forge
from world import World

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _isolated(tmp_path_factory):
    """No test sees the developer's home, git set-up, cache or checkout."""
    home = tmp_path_factory.mktemp("home")
    umask = os.umask(0o022)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would its children.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The same goes for this one under nohup.
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("GIT_", "XLAPATCH_", "XDG_", "NO_COLOR"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("XLAPATCH_TRACEBACK", "1")
        patch.setenv("GIT_ALLOW_PROTOCOL", "file")  # So no test can reach a network by mistake.
        yield
    os.umask(umask)


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return World(tmp_path)


@pytest.fixture
def forge(world):
    return Forge(world.root)


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The URL, on loopback, of the folder `www`. It is also the only index that pip sees."""
    (tmp_path / "www").mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=tmp_path / "www")) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        programs.isolate_pip(monkeypatch, url)
        yield url
        server.shutdown()


@pytest.fixture
def real_bazel(tmp_path):
    bazel = programs.Bazel(tmp_path)
    yield bazel
    bazel.stop()


def pytest_addoption(parser):
    parser.addoption("--xla", metavar="DIR", help="also run the tests that read your own clone of XLA")
