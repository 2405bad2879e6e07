"""Headers that a wheel lacks are downloaded by the real package managers, from a server on loopback."""

import hashlib
import io
import json
import shlex
import shutil
import subprocess
import tarfile

import programs
import pytest
from world import Script, write

USER = "xla/user.cc"
LLVM = {
    "llvm/ADT/Toy.h": "constexpr int kLlvm = 1;\n",
    "llvm/Config/llvm-config.h": "#define LLVM_VERSION_MAJOR 98\n",
    "llvm-c/Types.h": "",
}
BOTH = '#include "llvm/ADT/Toy.h"\n#include "riegeli/writer.h"\nint sum = kLlvm + kRiegeli;\n'


def archive(files, compression):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()


RIEGELI = archive({"riegeli-1/riegeli/writer.h": "constexpr int kRiegeli = 2;\n", "riegeli-1/../up.h": ""}, "gz")


@pytest.fixture
def check(world, served, monkeypatch):
    """Runs `check` on a file that needs both. The package managers see only the server, which is empty as yet."""
    programs.need("c++")
    rule = 'def repo():\n    tf_http_archive(name = "riegeli", sha256 = "%s", strip_prefix = "riegeli-1", urls = %s)\n'
    urls = f'tf_mirror_urls("{served}/riegeli.tar.gz")'
    world.start({USER: "", "third_party/riegeli/workspace.bzl": rule % (hashlib.sha256(RIEGELI).hexdigest(), urls)})
    world.patch("one", {USER: BOTH})
    write(world.root / "tensorflow", {"include/xla/a.h": "", "libtensorflow_cc.so.2": "LLVM version 99.0.0git"})
    apt = world.root / "apt"
    settings = f'Dir "{apt}";\nDir::State::status "/dev/null";\nAPT::Sandbox::User "root";\n'
    folders = dict.fromkeys(["var/lib/apt/lists/partial/.keep", "var/cache/apt/archives/partial/.keep"], "")
    write(apt, {"apt.conf": settings, "etc/apt/sources.list": f"deb [trusted=yes] {served}/debian ./\n", **folders})
    monkeypatch.setenv("APT_CONFIG", str(apt / "apt.conf"))
    for program in ("MAMBA", "CONDA"):
        monkeypatch.setenv(f"{program}_CHANNEL_ALIAS", served)
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(world.root / "mamba"))
    return lambda *args, code=0: world.run("check", "--wheel", "tensorflow", *args, code=code)


def serve_debian_package(world):
    programs.need("apt-get")
    control = "Package: llvm-98-dev\nVersion: 1:98.1\nArchitecture: all\nMaintainer: Test\nDescription: Headers\n"
    headers = {f"usr/include/{path.partition('/')[0]}-98/{path}": text for path, text in LLVM.items()}
    write(world.root / "package", {"DEBIAN/control": control, **headers})
    package = world.root / "www/debian/llvm.deb"
    package.parent.mkdir()
    subprocess.run(["dpkg-deb", "--build", world.root / "package", package], check=True, capture_output=True)
    data = package.read_bytes()
    listing = f"{control}Filename: ./llvm.deb\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
    write(package.parent, {"Packages": listing})
    subprocess.run(["apt-get", "update"], check=True, capture_output=True)
    return package


def serve_conda_package(world):
    programs.need("micromamba")
    about = {"name": "llvmdev", "version": "98.1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    headers = {f"include/{path}": text for path, text in LLVM.items()}
    data = archive({**headers, "info/index.json": json.dumps(about), "info/files": "\n".join(headers)}, "bz2")
    name = "llvmdev-98.1-0.tar.bz2"
    index = {"packages": {name: {**about, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}}}
    files = {f"noarch/{name}": data, "noarch/repodata.json": json.dumps(index), "linux-64/repodata.json": "{}"}
    write(world.root / "www/conda-forge", files)


@pytest.mark.parametrize(("serve", "name"), [(serve_debian_package, "llvm-98-dev"), (serve_conda_package, "llvmdev")])
def test_both_are_downloaded_once_after_their_sizes_are_told(world, check, serve, name):
    serve(world)
    write(world.root, {"www/riegeli.tar.gz": RIEGELI})
    told = check().err
    assert f"Downloading {name}" in told and "Downloading riegeli" in told and told.count(" MB.") == 2
    assert not list(world.root.rglob("up.h"))
    shutil.rmtree(world.root / "www")
    assert not check().err


def test_a_download_with_another_checksum_is_not_used(world, check):
    package = serve_debian_package(world)
    package.write_bytes(package.read_bytes()[:-1] + b"?")
    write(world.root, {"www/riegeli.tar.gz": archive({"riegeli-1/riegeli/writer.h": "int kRiegeli;\n"}, "gz")})
    text = check(code=3).text
    assert "Hash Sum mismatch" in text and "does not have the SHA-256 that XLA's workspace.bzl gives" in text
    assert not list((world.root / "cache").rglob("*.h"))


def test_all_that_is_lacking_is_told_before_compiling_with_commands_that_mend_it(world, check):
    told = check(code=3).err
    commands = [line.partition("Run: ")[2] for line in told.splitlines() if "Run: " in line][:2]
    assert told.startswith("Some files cannot be checked") and "LLVM 98" in told and "riegeli" in told
    serve_conda_package(world)
    write(world.root, {"www/riegeli.tar.gz": RIEGELI})
    programs.need("curl")
    for command in commands:
        subprocess.run(shlex.split(command), check=True, capture_output=True)
    shutil.rmtree(world.root / "www")
    assert "Downloading" not in check().err


@pytest.mark.parametrize(("release", "is_used"), [(98, True), (99, False)])
def test_an_installed_llvm_is_used_only_if_it_is_the_release_before_the_wheels(
    world, check, monkeypatch, release, is_used
):
    write(world.root / "system", {**LLVM, "llvm/Config/llvm-config.h": f"#define LLVM_VERSION_MAJOR {release}\n"})
    write(
        world.root, {"bin/llvm-config": Script(f"#!/bin/sh\necho {world.root}/system\n"), "www/riegeli.tar.gz": RIEGELI}
    )
    monkeypatch.setenv("PATH", str(world.root / "bin"), prepend=":")
    assert check(code=None).code == (0 if is_used else 3)
    assert ("goes with LLVM 98" in check("--include", "system").err) != is_used


def test_the_release_before_stands_in_for_one_that_nobody_has_packaged(world, check):
    serve_debian_package(world)
    write(world.root, {"www/riegeli.tar.gz": RIEGELI, "tensorflow/libtensorflow_cc.so.2": "LLVM version 100.0.0git"})
    assert "LLVM 99 cannot be had, so those of LLVM 98 are used" in check().text
