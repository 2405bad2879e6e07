"""The `cause` of an error, by which the nightly job decides whether to try again."""

import base64
import http.server
import socket
import sys
import threading

import programs
import pytest
from world import Script, git, write, xlapatch

from xlapatch.builds.python import install_step
from xlapatch.builds.toolchain import headers, index, llvm
from xlapatch.errors import Unavailable
from xlapatch.repo.objects import Repo
from xlapatch.repo.process import GitFailed
from xlapatch.repo.remote import own_clone


@pytest.fixture
def series(world):
    world.start({"xla/a.cc": "int a;\n"})
    world.patch("one", {"xla/a.cc": "int b;\n"})


@pytest.fixture
def down(monkeypatch):
    """The URL of a port on loopback that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        programs.isolate_pip(monkeypatch, url)
        monkeypatch.setenv("PIP_RETRIES", "1")
        yield url


def causes(result):
    assert all(set(error) == {"message", "hint", "where", "cause"} for error in result.json["errors"])
    return [error["cause"] for error in result.json["errors"]]


def cause_of(function, *args):
    with pytest.raises(Unavailable) as raised:
        function(*args)
    return Unavailable.json_for(raised.value.problems)[0]["cause"]


@pytest.mark.usefixtures("series")
def test_each_kind_of_error_has_its_cause(world):
    assert causes(world.run("apply", "--json", "--only", "absent", code=2)) == ["bad-input"]
    assert causes(world.run("status", "--json", xla=world.root / "absent", code=3)) == ["unavailable"]
    write(world.xla, {"xla/a.cc": "int mine;\n"})
    assert causes(world.run("apply", "--json", code=1)) == ["refused"]
    world.raw_patch("one", "Not a patch.\n")
    assert causes(xlapatch("lint", "--json", "--manifest", world.manifest, code=2)) == ["bad-input"]


@pytest.mark.usefixtures("series")
def test_a_remote_that_is_down_is_the_network_and_a_missing_ref_is_not(world, down, monkeypatch):
    clone = world.clone("clone")
    for absent in ("no-such-branch", "1" * 40):
        ran = world.run("status", "--json", "--fetch", "--upstream", absent, xla=clone, code=3)
        assert causes(ran) == ["unavailable"]
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "http")
    world.url = down
    world.save()
    assert causes(world.run("status", "--json", "--fetch", xla=clone, code=3)) == ["network"]
    assert causes(world.run("apply", "--json", xla=world.root / "fresh", code=3)) == ["network"]


@pytest.mark.usefixtures("series")
def test_a_missing_object_is_the_network_only_if_its_download_failed_for_that(world):
    folder = own_clone(world.root / "own", world.url, world.root / "none").folder
    blob = git(world.xla, "rev-parse", "HEAD:xla/a.cc").decode().strip()
    assert cause_of(Repo(folder).read, blob, "a file") == "unavailable"
    assert cause_of(Repo(folder, may_fetch=True).read, "1" * 40, "a file") == "unavailable"
    world.xla.rename(world.root / "away")
    assert cause_of(Repo(folder, may_fetch=True).read, blob, "a file") == "network"


@pytest.mark.parametrize(
    ("stderr", "network"),
    [
        (b"fatal: unable to access 'https://x/': The requested URL returned error: 503", True),
        (b"error: RPC failed; curl 56 Recv failure\nfatal: early EOF", True),
        (b"fatal: unable to access 'https://x/': The requested URL returned error: 403", False),
        (b"git@x: Permission denied (publickey).\nfatal: Could not read from remote repository.", False),
        (b"fatal: write error: No space left on device\nfetch-pack: unexpected disconnect", False),
        (b"fatal: could not read Username for 'https://x'\nfatal: could not fetch 1 from promisor remote", False),
        (b"warning: unable to access '/home/.gitconfig'\nfatal: write error: No space left on device", False),
    ],
)
def test_gits_words_tell_a_failed_connection_from_a_refusal(stderr, network):
    assert GitFailed("fetch", stderr).network == network


def test_an_index_that_is_down_is_the_network_and_a_missing_version_is_not(world, served, request):
    write(world.root, {"www/toy/toy-1.0-py3-none-any.whl": ""})
    assert cause_of(index.download, "toy==2.0", world.root) == "unavailable"
    request.getfixturevalue("down")
    assert cause_of(index.download, "toy==2.0", world.root) == "network"
    pip = [sys.executable, "-m", "pip", "download", "toy"]
    assert cause_of(install_step, pip, Unavailable, "pip cannot install it") == "network"


def test_a_wrong_checksum_or_a_missing_file_is_not_the_network(world, served, down):
    write(world.root, {"www/other.tar.gz": "Something else."})
    urls = (f"{served}/other.tar.gz", f"{served}/absent.tar.gz", f"{down}/a.tar.gz")
    found = [cause_of(headers.Archive("toy", (url,), "0" * 64, "").obtain) for url in urls]
    assert found == ["unavailable", "unavailable", "network"]


@pytest.mark.parametrize(("status", "cause"), [(503, "network"), (404, "unavailable"), (200, "network")])
@pytest.mark.usefixtures("series")
def test_a_server_that_fails_or_breaks_off_is_the_network(world, monkeypatch, status, cause):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Content-Length", "100")
            self.end_headers()

    programs.isolate_pip(monkeypatch)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        ran = world.run("import", "--json", f"http://127.0.0.1:{server.server_port}/a.patch", code=3)
    assert causes(ran) == [cause]


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("E: Failed to fetch x  Temporary failure resolving mirror", "network"),
        ("E: Failed to fetch x  Hash Sum mismatch", "unavailable"),
        ("E: Unable to locate package llvm-98-dev", "unavailable"),
    ],
)
def test_a_package_manager_that_cannot_connect_is_the_network(world, monkeypatch, said, cause):
    write(world.root, {"bin/apt-get": Script(f"#!/bin/sh\necho '{said}'\nexit 100\n")})
    monkeypatch.setenv("PATH", str(world.root / "bin"))
    assert cause_of(llvm.download, 98) == cause


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("ERROR: Error downloading [https://x/a.zip] to a.zip: Unknown host: x", "network"),
        ("ERROR: Error downloading [https://x/a.zip] to a.zip: Checksum was 12 but wanted 34", "build"),
        ("ERROR: Error downloading [https://x/a.zip] to a.zip: GET returned 404 Not Found", "build"),
        ("ERROR: Error downloading [https://x/a.zip] to a.zip: No space left on device", "unavailable"),
        ("ERROR: Error downloading [https://x/a.zip] to a.zip: GET returned 401 Unauthorized", "unavailable"),
        ("external/grpc/a.cc:4:1: error: no member named PERMISSION_DENIED", "build"),
        ('external/grpc/a.cc:4:1: error: expected ; after "Connection refused"', "build"),
    ],
)
def test_a_build_is_tried_again_only_if_bazel_lost_the_network(nights, monkeypatch, said, cause):
    monkeypatch.setenv("MOCK_BAZEL", f"fail {said}")
    stage = nights.run("fetch,build", "--retries", "1", code=None)["stages"]["build"]
    assert (stage["state"], stage["attempts"]) == (
        {"build": "failed"}.get(cause, cause),
        2 if cause == "network" else 1,
    )
    assert nights.forge.build("--json", code=3 if cause == "unavailable" else 1).json["failure"]["cause"] == cause


@pytest.mark.parametrize(
    ("last", "network"),
    [
        ("ERROR: No matching distribution found for numpy", True),
        ("ERROR: Could not install packages due to an OSError: [Errno 28] No space left on device", False),
        ("ERROR: a-1-cp311-cp311-win_amd64.whl is not a supported wheel on this platform.", False),
        ("ERROR: HTTP error 401 while getting https://x/a.whl", False),
    ],
)
def test_a_connection_that_pip_made_again_does_not_hide_the_real_cause(last, network):
    assert index.pip_lost_network(["WARNING: Retrying after connection broken by 'Timeout'", last]) == network


def test_a_private_fork_is_fetched_with_a_token_that_is_written_nowhere(nights, monkeypatch):
    class Private(http.server.BaseHTTPRequestHandler):
        def answer(self):
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_known = (
                self.headers["Authorization"] == f"Basic {base64.b64encode(b'x-access-token:open $esame').decode()}"
            )
            self.send_response(200 if is_known else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="fork"')
            self.send_header(
                "Content-Type", f"application/x-git-upload-pack-{'result' if request else 'advertisement'}"
            )
            self.end_headers()
            if is_known and request:
                self.wfile.write(git(xla, "upload-pack", "--stateless-rpc", ".", stdin=request))
            elif is_known:
                refs = git(xla, "upload-pack", "--stateless-rpc", "--advertise-refs", ".")
                self.wfile.write(b"001e# service=git-upload-pack\n0000" + refs)

        do_GET = do_POST = answer

    xla = nights.forge.xla
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "http:file")
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Private) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/xla"
        write(nights.fork, {"manifest.yaml": (nights.forge.xla.as_uri(), url)})
        refused = nights.run("fetch", code=3)["stages"]["fetch"]
        monkeypatch.setenv("XLAPATCH_TOKEN", "open $esame")
        nights.run("fetch")
        server.shutdown()
    assert (refused["state"], refused["attempts"]) == ("unavailable", 1) and "XLAPATCH_TOKEN" in refused["summary"]
    assert not [path for path in nights.forge.root.rglob("*") if path.is_file() and b"$esame" in path.read_bytes()]
