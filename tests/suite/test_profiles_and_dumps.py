import json

FAILING = """
    import jax, numpy as np, pytest
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    @pytest.mark.parametrize("name", ["this or that and"])  # No -k expression could be made of these words.
    def test_wrong_sum(name):
        rows = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
        assert jax.jit(lambda batch: batch + 1, in_shardings=rows)(np.ones(8))[0] == 3

    def test_right_sum():
        assert jax.numpy.ones(2).sum() == 2
"""


def test_a_profile_reaches_the_workers_and_a_failed_case_gets_a_sharding_report(project):
    project.write("test_mine.py", FAILING)
    project.write("p.env", "export XLA_FLAGS=--xla_cpu_enable_fast_math=false\n")
    project.manifest(tests=["test_mine.py"])
    ran = project.run("-k", "_sum", "--profile", "p.env", "--dump-sharding", "dumps", "--json")
    assert ran.code == 1 and "--xla_cpu_enable_fast_math=false" in ran.out
    (report,) = project.folder.glob("dumps/*/shardings.json")
    values = [value for function in json.loads(report.read_text())["functions"] for value in function["values"]]
    assert "test_wrong_sum" in report.parent.name
    assert next(value["origins"][0]["source"] for value in values if value["value"] == "output 0") == "input batch"
