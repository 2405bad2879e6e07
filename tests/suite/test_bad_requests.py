import pytest
from world import git

SPECS = "xla/xla/backends/gpu/target_config/specs"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["-k", "nothing_is_named_so"], 2, "no case matches"),
        (["-k", "mlp and"], 2, "Correct the -k expression"),
        (["--devices", "0"], 2, "not a whole number above 0"),
        (["--devices", "8", "--processes", "3"], 2, "cannot be shared equally"),
        (["--target", "cpu,tpu"], 2, "'tpu' is not one of"),
        (["--gpu", "a100"], 2, "Add --target gpu-compile"),
        (["--target", "gpu-compile", "--gpu", "absent.txtpb"], 2, "no file at absent.txtpb"),
        (["--target", "gpu-compile", "--xla", "xla", "--gpu", "h100"], 2, "Did you mean 'h100_sxm'?"),
        (["--target", "gpu-compile", "--xla", "xla", "--processes", "2"], 2, "no use for more processes"),
        (["--target", "gpu-compile", "--xla", "elsewhere"], 3, "--xla DIR"),
        (["--target", "gpu-compile", "--xla", "xla/xla"], 3, "no descriptions of GPUs"),
        (["--target", "gpu-compile", "--xla", "xla"], 2, "description is empty"),
        (["--python", "absent/python"], 3, "no Python at absent/python"),
        (["--baseline", "absent/python"], 3, "no Python at absent/python"),
        (["--manifest", "absent.yaml"], 2, "no manifest at absent.yaml"),
        (["--junit", "xla"], 3, "Is a directory"),
        (["--slurm"], 3, "needs an allocation"),
    ],
)
def test_a_bad_command_line_is_named(project, arguments, code, message):
    project.write(f"{SPECS}/h100_sxm.txtpb", "")
    ran = project.run_here(*arguments)
    assert (ran.code, ran.out) == (code, "")
    assert message in ran.err
    assert list((project.folder / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"one": {"probe": "disable-dot-merge"}}, "Did you mean 'disable-dot-merger'?"),
        ({"one": {"probe": "absent.py:probe"}}, "absent.py does not exist"),
        ({"one": {"probe": "probes.py"}}, "FILE.py:FUNCTION"),
        ({"tests": ["absent"]}, "absent, in 'tests', does not exist"),
    ],
)
def test_a_bad_manifest_entry_is_named(project, keys, message):
    project.manifest(**keys)
    ran = project.run_here()
    assert ran.code == 2
    assert "manifest.yaml" in ran.err
    assert message in ran.err


def test_gpus_are_looked_up_at_the_base_with_no_need_of_a_work_tree(project):
    xla = project.folder / "xla"
    description = project.write(f"{SPECS}/at_base.txtpb", "# Never parsed.")
    git(xla, "init", "--initial-branch=main")
    git(xla, "add", ".")
    git(xla, "commit", "-m", "Describe a GPU")
    description.unlink()
    git(xla, "switch", "-c", "later")
    git(xla, "commit", "-am", "Forget it")
    project.manifest()
    ran = project.run_here("--target", "gpu-compile", "--xla", xla, "--gpu", "xyz")
    assert ran.code == 2
    assert "It has: at_base." in ran.err
