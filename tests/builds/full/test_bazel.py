import subprocess
from pathlib import Path

import programs
from forge import COMBINER, SERIES


def threshold_and_version(built):
    script = "import jax, jaxlib; print(jaxlib.combine_threshold() >> 20, jaxlib.__version__, jax.__version__)"
    return subprocess.check_output([Path(built["environment"], "bin/python"), "-c", script], text=True).split()


def test_real_bazel_builds_the_patched_sample_into_a_wheel(forge, real_bazel, monkeypatch):
    programs.need("c++")
    programs.isolate_pip(monkeypatch)
    forge.bazel = real_bazel.options
    xla = forge.xla.rename(forge.root / "it's an xla; #1")
    monkeypatch.setenv("XLAPATCH_XLA", str(xla))

    first = forge.build("--install", "--json", "--", "--remote_header=authorization=Bearer open-sesame").json
    assert threshold_and_version(first) == ["512", first["version"], first["version"]]
    log = Path(first["log"]).read_text()
    assert "--remote_header=authorization=<hidden>" in log.split("\n", 1)[1] and "sesame" not in log

    second = forge.build("--json").json
    assert (second["cached"], second["wheels"], Path(first["log"]).read_text()) == (True, first["wheels"], log)

    forge.edit_patch(SERIES[3], "512", "256")
    third = forge.build("--install", "--json").json
    assert third["version"] != first["version"]
    assert threshold_and_version(third)[:2] == ["256", third["version"]]

    forge.edit_patch(SERIES[3], "256", "kMisspelt")
    text = forge.build(code=1).text
    assert "kMisspelt" in text and f"The patch {SERIES[3]} wrote {COMBINER}:4." in text
