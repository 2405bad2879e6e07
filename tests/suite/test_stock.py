"""The one run of every model. The sweep is sampled, since all of it would take as long again."""

from xml.etree import ElementTree

import jaxlib.version

SAMPLE = "not sweep or dynamic_update-shardy or scatter-shardy or convolution-gspmd or chain-gspmd"


def test_stock_jaxlib_passes_with_no_manifest_in_reach(project):
    ran = project.run("--json", "-k", SAMPLE, "--junit", "reports/junit.xml")
    cases = ran.cases
    assert {name: case["message"] for name, case in cases.items() if case["outcome"] == "failed"} == {}
    assert ran.code == ran.json["exit"] == 0

    environment = ran.json["environment"]
    assert (environment["jaxlib"], environment["target"], environment["devices"]) == (
        jaxlib.version.__version__,
        "cpu",
        8,
    )
    steps = {name: case for name, case in cases.items() if name.endswith(("-shardy", "-gspmd"))}
    assert len(steps) >= 60
    for name, case in steps.items():
        if name.endswith("-gspmd") and jaxlib.version.__version_info__ > (0, 10, 2) and case["outcome"] == "skipped":
            assert "no GSPMD" in case["message"]
        else:
            assert case["measures"]["collectives"], name
            assert name.startswith("sweep-") or case["measures"]["step_seconds"] > 0, name
    assert sum(name.startswith("sweep-") for name in steps) == 4

    # Alpa's figures for six layers: 1, L - 1 and L.
    mlps = [cases[f"mlp-{mesh}-shardy"]["measures"]["collectives"] for mesh in ("data", "model", "2d")]
    assert [[(one["kind"], one["count"]) for one in mlp] for mlp in mlps] == [[("all-reduce", n)] for n in (1, 5, 6)]
    assert [one["in_loop"] for one in cases["accumulation-model-shardy"]["measures"]["collectives"]] == [True]

    assert cases["rng-replicas-agree"]["outcome"] == "passed"
    assert {case["probe"]["patch"]: case["probe"]["shows"] for case in cases.values() if case["probe"]} == {
        "disable-dot-merger": "unknown",
        "disable-windowed-dot": "stock",
    }

    junit = ElementTree.parse(project.folder / "reports/junit.xml")
    assert [case.get("name") for case in junit.iter("testcase")] == list(cases)
    assert len(list(junit.iter("skipped"))) == ran.json["summary"]["skipped"]
    assert f"[{len(cases)}/{len(cases)}]" in ran.err
    assert list((project.folder / "tmp").iterdir()) == []
