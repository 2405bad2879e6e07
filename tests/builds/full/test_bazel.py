"""Real Bazel, on a workspace of JAX's shape: first with a WORKSPACE, and then with Bzlmod."""

import ctypes
import shutil
import subprocess
import zipfile
from pathlib import Path

import programs
from forge import COMBINER, SERIES
from world import write

# A server that lives for seconds would spend most of them optimising itself.
SHORT_LIVED = "--bazel-startup-option=--host_jvm_args=-XX:TieredStopAtLevel=1"
# Bazel's own modules would ask a registry for others. These stand in for them, so that no network is needed.
BUILT_IN = {
    "tools/MODULE.bazel": 'module(name = "bazel_tools")\n',
    "tools/tools/genrule/BUILD": 'exports_files(["genrule-setup.sh"])\n',
    "tools/tools/genrule/genrule-setup.sh": "",
    "platforms/MODULE.bazel": 'module(name = "platforms")\n',
    "platforms/BUILD": 'platform(name = "here", visibility = ["//visibility:public"])\n',
}
OFFLINE = """\
common --registry=file://{root}/none --override_repository=bazel_tools={root}/tools
common --override_module=platforms={root}/platforms
build --host_platform=@platforms//:here --platforms=@platforms//:here
"""
MODULE = """\
module(name = "jax")
bazel_dep(name = "platforms")
bazel_dep(name = "xla")
archive_override(
    module_name = "xla",
    urls = ["https://example.invalid/xla/archive/%s.tar.gz"],
    patch_strip = 1,
    patches = ["//:third_party/xla/fix.patch"],
)
stamp = use_repo_rule("//:stamp.bzl", "stamp")
stamp(name = "stamp")
"""


def threshold(built, folder):
    (wheel,) = Path(built["folder"]).glob("jaxlib-*.whl")
    library = zipfile.ZipFile(wheel).extract("jaxlib/compiler.so", folder / built["fingerprint"])
    return ctypes.CDLL(library)._ZN3xla21CombineThresholdBytesEv() >> 20


def test_real_bazel_builds_the_patched_sample_into_a_wheel(forge, real_bazel, monkeypatch):
    programs.need("c++")
    forge.bazel = [*real_bazel.options, SHORT_LIVED]
    programs.isolate_pip(monkeypatch)
    xla = forge.xla.rename(forge.root / "it's an xla; #1")
    monkeypatch.setenv("XLAPATCH_XLA", str(xla))

    first = forge.build("--install", "--json", "--", "--remote_header=authorization=Bearer open-sesame").json
    script = "import jax, jaxlib; print(jaxlib.combine_threshold() >> 20, jaxlib.__version__, jax.__version__)"
    printed = subprocess.check_output([Path(first["environment"], "bin/python"), "-c", script], text=True)
    assert printed.split() == ["512", first["version"], first["version"]]
    log = Path(first["log"]).read_text()
    assert "--remote_header=authorization=<hidden>" in log.split("\n", 2)[2] and "sesame" not in log

    second = forge.build("--json").json
    assert (second["cached"], second["wheels"], Path(first["log"]).read_text()) == (True, first["wheels"], log)

    monkeypatch.setenv("PATH", "/another/path", prepend=":")
    forge.build("--rebuild")
    assert " local" in log and "1 process: 1 internal." in Path(first["log"]).read_text()

    forge.edit_patch(SERIES[3], "512", "256")
    third = forge.build("--json").json
    assert third["version"] != first["version"] and threshold(third, forge.root) == 256

    stock = shutil.copytree(xla, forge.root / "stock", ignore=shutil.ignore_patterns(".git"))
    write(forge.jax, {".bazelrc.user": f"build --override_repository=xla={stock}\n"})
    assert "built another XLA" in forge.build(code=1).text
    write(forge.jax, {".bazelrc.user": None})

    forge.edit_patch(SERIES[3], "256", "kMisspelt")
    text = forge.build(code=1).text
    assert "kMisspelt" in text and f"The patch {SERIES[3]} wrote {COMBINER}:4." in text


def test_under_bzlmod_real_bazel_builds_the_checkout_and_any_other_xla_is_not_recorded(forge, real_bazel):
    programs.need("c++")
    forge.bazel = [*real_bazel.options, SHORT_LIVED]
    write(forge.root, BUILT_IN)
    write(forge.xla, {"MODULE.bazel": 'module(name = "xla")\n'})
    stock = shutil.copytree(forge.xla, forge.root / "stock", ignore=shutil.ignore_patterns(".git"))
    gone = dict.fromkeys(["WORKSPACE", "third_party/xla/workspace.bzl", "third_party/xla/revision.bzl"])
    options = ("common --noenable_bzlmod ", OFFLINE.format(root=forge.root) + "common --noenable_workspace ")
    forge.commit_jax({**gone, "MODULE.bazel": MODULE % forge.base, ".bazelrc": options})

    built = forge.build("--json").json
    assert threshold(built, forge.root) == 512 and built["jax_patches"][0]["name"] == "jax:fix"

    write(forge.jax, {".bazelrc.user": f"build --override_module=xla={stock}\n"})
    wrong = forge.build("--json", code=1).json
    assert f"is {stock}/xla/service/BUILD" in wrong["failure"]["text"]
    assert not Path(wrong["folder"], "build.json").exists()
