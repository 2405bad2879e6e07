"""The stages that build the patched compiler, quickly and in full, and run the suite on it."""

import itertools
import shutil
import sys
from dataclasses import replace

from xlapatch.automation.nightly import folder as names
from xlapatch.automation.nightly.night import QUICK_BUILD, QUICK_TEST, Stage, StageState
from xlapatch.automation.nightly.stage_run import Ended, StageRun, not_carried
from xlapatch.automation.steps import Json
from xlapatch.builds.disk import DOWNLOADS
from xlapatch.builds.record import FILE_NAME, Record, recall_record
from xlapatch.errors import NETWORK, Unavailable
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.cache import CacheFolder
from xlapatch.system.store import from_json

_EXCUSED = "No quick build can be made, so only the full build tests the patches."


def _quick_build(it: StageRun) -> Stage:
    """Make a quick build. Where none can be made, a full build that is expected may still test the night."""
    try:
        stage = _build_plugin(it)
    except Ended as ended:
        (stage,) = ended.args
    if stage.state is StageState.UNAVAILABLE and "build" in it.night.expected:
        return replace(stage, state=StageState.PARTIAL, summary=_EXCUSED, findings=(stage.summary, *stage.findings))
    return stage


def _build_plugin(it: StageRun) -> Stage:
    shutil.rmtree(out := it.folder / names.PLUGIN, ignore_errors=True)
    if it.night.follows != "wheel":
        found = it.chore("choose_wheel", xla=it.commit, wheel=it.options.wheel)
        it.night = replace(it.night, wheel=found["wheel"], wheel_xla=from_json(CommitInfo, found["xla"]))
    assert it.night.wheel and it.night.wheel_xla
    commit = it.night.wheel_xla.commit
    # The plugin is loaded by a release of JAX. Only the base's JAX is one, and has patches that fit.
    has_jax = it.night.follows == "base" and it.night.jax is not None
    it.obtain(check_out=True, with_jax=has_jax, commit=commit)
    jax = ["--jax", str(it.work.jax)] if has_jax else ["--no-jax"]
    report = it.command(
        "--quick", "--backend", "cuda", "--wheel", it.night.wheel, *jax, "--accept-review", "--out", out
    )
    stage = _built(it, report, commit)
    if commit == it.commit:
        return stage
    behind = f"No wheel matches tonight's XLA, so this is of {commit[:10]}, from {it.night.wheel_xla.date}."
    state = StageState.UNAVAILABLE if stage.state is StageState.FAILED else StageState.PARTIAL
    return replace(stage, state=state, findings=(behind, *stage.findings))


def _build(it: StageRun) -> Stage:
    def lost(report: Json) -> str | None:
        failure = report.get("failure")
        return failure["text"].partition("\n")[0] if failure and failure["cause"] == NETWORK else None

    if not it.night.jax:
        summary = "The night has no JAX. Pass --jax-ref when it begins, or for the base set `jax.ref` in the manifest."
        return Stage(StageState.UNAVAILABLE, summary)
    it.obtain(check_out=True, with_jax=True)
    shutil.rmtree(out := it.folder / names.WHEELS, ignore_errors=True)
    # Each night may download another LLVM. In this folder, those archives are pruned with the rest of Bazel's cache.
    words = [f"--bazel-option=--repository_cache={CacheFolder.BAZEL.path / DOWNLOADS}"]
    if it.night.follows in ("xla", "wheel"):
        words.append("--allow-mismatch")
    return _built(it, it.command("--accept-review", "--jax", it.work.jax, "--out", out, *words, lost=lost), it.commit)


def _built(it: StageRun, report: Json, commit: str) -> Stage:
    """Judge the report of either kind of build."""
    if "built" not in report:
        return not_carried(report)
    if failure := report["failure"]:
        blame = [f"The patch {failure['patch']} wrote {failure['path']}:{failure['line']}."] if failure["patch"] else []
        state = StageState.UNAVAILABLE if failure["cause"] == Unavailable.cause else StageState.FAILED
        message = failure["message"]
        return Stage(state, f"{message[0].upper()}{message[1:]}.", tuple(blame), failure["text"])
    if (backend := report["options"]["backend"]) != "cpu":  # The machine that tests it may have no checkout of XLA.
        it.chore("describe_gpu", xla=commit, backend=backend, out=it.folder / names.GPU)
    built = {patch["name"] for patch in report["patches"]}
    absent = [f"{name} is not in the build, so it is not tested." for name in sorted(it.series.on - built)]
    on_wheel = f" on {report['tensorflow']}" if report["tensorflow"] else ""
    summary = f"{'Had built' if report['cached'] else 'Built'} {report['version']}{on_wheel}."
    return Stage(StageState.PARTIAL if absent else StageState.PASSED, summary, tuple(absent))


def _quick_test(it: StageRun) -> Stage:
    if record := _record_in(it, names.PLUGIN):
        targets = "cpu" if record.options.backend == "cpu" else "cpu,gpu-compile"
        return _suite(it, _environment(it, names.PLUGIN), names.QUICK_TESTS, "--target", targets)
    if it.night.stages[QUICK_BUILD].state is StageState.UNAVAILABLE or it.night.stages[QUICK_BUILD].summary == _EXCUSED:
        return Stage(StageState.NOT_RUN, "There is no quick build to test.")
    return Stage(StageState.UNAVAILABLE, f"The night's folder has no quick build. Run the {QUICK_BUILD} stage first.")


def _install(it: StageRun) -> Stage:
    if not (build := _build_to_test(it)):
        return Stage(StageState.NOT_RUN, "There is no build for the test stage.")
    return Stage(StageState.PASSED, f"Installed in {_environment(it, build)}.")


def _test(it: StageRun) -> Stage:
    build = _build_to_test(it)
    if not build and it.night.stages[QUICK_TEST].state.is_answer:
        return Stage(StageState.NOT_RUN, f"There is no full build, and the {QUICK_TEST} stage has run the suite.")
    gpu, targets = it.folder / names.GPU, _targets_given(it)
    record = _record_in(it, build) if build else None
    is_on_gpus = "gpu" in targets if targets else record is not None and record.options.backend != "cpu"
    described = ["--gpu", str(gpu)] if is_on_gpus and gpu.is_file() else []
    return _suite(it, _environment(it, build) if build else None, names.TESTS, *described)


def _targets_given(it: StageRun) -> str:
    """Return the user's --target for the test stage, if there is one."""
    words = [word for option in it.options.more.get("test", ()) for word in option.split("=", 1)]
    return dict(itertools.pairwise(words)).get("--target", "")


def _record_in(it: StageRun, build: str) -> Record | None:
    return recall_record(it.folder / build / FILE_NAME)


def _build_to_test(it: StageRun) -> str | None:
    """Name the folder of the full build. Without one, the quick build serves on a target that the user has named."""
    if it.night.stages["build"].state in (StageState.PASSED, StageState.PARTIAL):
        return names.WHEELS
    return names.PLUGIN if _targets_given(it) and _record_in(it, names.PLUGIN) else None


def _environment(it: StageRun, build: str) -> str:
    wheel = it.night.wheel if build == names.PLUGIN else None
    return str(it.chore("install_build", folder=it.folder / build, wheel=wheel)["environment"])


def _suite(it: StageRun, environment: str | None, out: str, *options: str) -> Stage:
    """Run the suite on a build's environment, or else on stock jaxlib, and judge its report."""
    files = ("--junit", it.folder / names.junit_of(out), "--out", it.folder / out)
    report = it.command("--python", environment or sys.executable, *files, *options)
    tallies, failed = [], dict[str, str]()
    for part in (report, *report["also"]):
        tally = ", ".join(f"{number} {outcome}" for outcome, number in part["summary"].items() if number)
        devices = part["environment"]
        kind = {"cpu": "virtual", "gpu-compile": "described"}.get(devices["target"], devices["device_kind"])
        tallies.append(f"{tally} on {devices['target']} ({devices['devices']} {kind})")
        suffix = "" if part is report else f" on {devices['target']}"
        failed |= {case["name"] + suffix: case["message"] for case in part["cases"] if case["outcome"] == "failed"}
    it.night = it.night.with_failures(it.name, tuple(failed))
    findings = (*(f"{name}: {message.partition(chr(10))[0]}" for name, message in failed.items()), *report["unproven"])
    used, state, summary = report["environment"], StageState(report["state"]), "; ".join(tallies)
    if environment and used["python"].startswith(environment):
        compiler = f"the quick build {used['build']}" if used["build"] else f"jaxlib {used['jaxlib']}"
        return Stage(state, f"{summary}. That is {compiler}.", findings)
    stock = f"Stock jaxlib {used['jaxlib']} stood in for a build, so the patches were not tested."
    return Stage(StageState.PARTIAL if state is StageState.PASSED else state, f"{stock} {summary}.", findings)


RUNNERS = {QUICK_BUILD: _quick_build, QUICK_TEST: _quick_test, "build": _build, "install": _install, "test": _test}
