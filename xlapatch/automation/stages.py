"""What each stage of the nightly job does, and how its result is judged."""

import contextlib
import itertools
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.automation.night import (
    GPU,
    LOGS,
    PLUGIN,
    QUICK_BUILD,
    QUICK_TEST,
    REBASE_DIFF,
    STATUS_PAGE,
    TEST_FOLDERS,
    WHEELS,
    NightlyFolder,
    NightPatch,
    Stage,
    StageState,
)
from xlapatch.automation.steps import Json, NoReport, NotCarried, WorkFolder, install_build, run_xlapatch, suite_targets
from xlapatch.builds.built import FILE_NAME, Record, recall_record
from xlapatch.builds.disk import DOWNLOADS
from xlapatch.builds.toolchain import index, matching
from xlapatch.carry.history import CommitRange
from xlapatch.carry.revisions import CommitInfo, UpstreamHistory
from xlapatch.carry.verdicts import Verdict
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Internal, Problem, Unavailable, XlapatchError
from xlapatch.rebase.move import Rebase
from xlapatch.rebase.session import BumpOptions, Session
from xlapatch.repo import remote, worktree
from xlapatch.series.jax_patches import PREFIX as JAX_PREFIX
from xlapatch.series.upstream import pin_in
from xlapatch.suite.plan import default_gpu, gpu_description
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import read_file, replace_file
from xlapatch.system.remarks import tell
from xlapatch.system.store import from_json
from xlapatch.system.trees import File, FileChange

COMMANDS = {name: name for name in ("status", "flags", "apply", "check", "build", "test")}
COMMANDS |= {QUICK_BUILD: "build", QUICK_TEST: "test"}
"""The command of xlapatch's that each stage runs, where it has one."""
_MOST_OLDER_WHEELS = 2  # Each is a download of 600 MB, and a build.
_EXCUSED = "No quick build can be made, so only the full build tests the patches."


@dataclass(frozen=True)
class NightlyOptions:
    stages: Sequence[str]
    expected: Sequence[str]
    """The stages that other calls are to run before the night's report."""
    follows: str
    jax_ref: str | None
    wheel: str | None
    more: Mapping[str, Sequence[str]]
    """The user's options for each stage's command."""
    limits: Mapping[str, float]
    """In seconds."""
    retries: int
    retry_wait: float
    keep: int
    restart: bool


class StageRun:
    """One stage of the latest night in `history`, as it runs."""

    def __init__(self, name: str, history: NightlyFolder, work: WorkFolder, options: NightlyOptions) -> None:
        self.name = name
        self.work = work
        self.options = options
        self.manifest = work.series.manifest
        *self.earlier, self.night = history.nights
        self.folder = history.of(self.night)
        self.log = self.folder / LOGS / f"{name}.log"

    @property
    def commit(self) -> str:
        """The night's commit of XLA."""
        assert self.night.xla
        return self.night.xla.commit

    @property
    def matching_wheel(self) -> str | None:
        """The wheel of that very commit, if one is known."""
        if self.night.wheel_xla == self.night.xla:
            return self.night.wheel
        return None

    def command(self, *words: str | Path) -> Json:
        """Run the stage's command, with the user's options last, and return its report."""
        environment = self.work.environment(self.work.series.on)
        if self.name in TEST_FOLDERS:  # It runs upstream's newest code, and fetches nothing.
            environment.pop(remote.TOKEN, None)
        options = [*words, *self.options.more.get(self.name, ())]
        return run_xlapatch(COMMANDS[self.name], options, self.log, environment)

    def download(self, commit: str) -> UpstreamHistory:
        """Get a commit of XLA, and the base. Another machine than the one that chose them may lack them."""
        xla = self.manifest.xla
        repo = self.work.open_xla()
        remote.require(repo, xla.url, commit)
        remote.require(repo, xla.url, xla.base)
        return UpstreamHistory.open(repo, xla.url, xla.base)

    def check_out(self, commit: str) -> None:
        remote.reset_to(self.download(commit).repo, commit)

    def check_out_jax(self) -> list[str | Path]:
        """Check out the night's JAX, if it has one, and return the option that names it."""
        if not self.night.jax:
            return []
        repo = self.work.open_jax()
        remote.reset_to(repo, remote.require(repo, self.manifest.jax.url, self.night.jax.commit))
        return ["--jax", self.work.jax]

    def record_of(self, build: str) -> Record | None:
        return recall_record(self.folder / build / FILE_NAME)

    def install(self, build: str) -> Path:
        return install_build(self.folder / build, self.night.wheel)


def stage_for(error: XlapatchError) -> Stage:
    """Return the result of a stage that ended in `error`."""
    if isinstance(error, NotCarried):
        return Stage(StageState.FAILED, "The patches do not apply.", tuple(error.findings))
    if isinstance(error, NoReport):
        return Stage(StageState.UNAVAILABLE, f"{error}.", output=error.problems[0].hint)
    said = tuple(map(_sentence, error.problems))
    if error.is_network:
        return Stage(StageState.NETWORK, "The network failed, so this says nothing of the series.", said)
    if isinstance(error, Internal):
        return Stage(StageState.UNAVAILABLE, "xlapatch itself failed, so this says nothing of the series.", said)
    if isinstance(error, Unavailable):
        return Stage(StageState.UNAVAILABLE, said[0], said[1:])
    return Stage(StageState.FAILED, said[0], said[1:])


def _sentence(problem: Problem) -> str:
    return f"{problem.where} {problem.message}. {problem.hint}".strip()


# What upstream did to the series


def _fetch(run: StageRun) -> Stage:
    """Choose the night's commits of XLA and JAX, and the wheel if that is what the night follows."""
    night, xla, jax_url = run.night, run.manifest.xla, run.manifest.jax.url
    repo = run.work.open_xla()
    if night.follows != "base" or not repo.resolve(xla.base):
        target = remote.fetch(repo, xla.url, xla.track)
    history = UpstreamHistory.open(repo, xla.url, xla.base)
    details = ""
    if jax_ref := _jax_ref(run):
        jax = run.work.open_jax()
        commit = remote.fetch(jax, jax_url, jax_ref)
        night.jax = UpstreamHistory(jax, jax_url, commit).commit_info(commit)
        details = f", and JAX at {commit[:10]}"
        if night.follows == "jax":
            target = remote.require(repo, xla.url, pin_in(jax.tree(commit), jax_ref))
    if night.follows == "base":
        target = history.base
    elif night.follows == "wheel":
        target = _choose_wheel(run, target).commit
        details = f", whose headers {night.wheel} has{details}"
    night.xla = history.commit_info(target)
    return Stage(StageState.PASSED, f"XLA is at {target[:10]}{details}.")


def _jax_ref(run: StageRun) -> str | None:
    if run.options.jax_ref:
        return run.options.jax_ref
    if run.night.follows == "base":
        return run.manifest.jax.ref
    if run.night.follows == "wheel" and "build" not in run.night.expected:
        return None  # A quick build runs on a release of JAX, and has no use for its source.
    return "HEAD"


def _choose_wheel(run: StageRun, end: str) -> CommitInfo:
    """Give the night the newest wheel that was built from a commit between the base and `end`. Return that commit."""
    history = run.download(end)
    spec = matching.spec_for(run.manifest, run.options.wheel, at_base=end == history.base)
    found = next(matching.newest_first(spec, CommitRange(history.repo, history.base, end)))
    run.night.wheel = found.wheel
    run.night.wheel_xla = history.commit_info(found.commit)
    return run.night.wheel_xla


def _status(run: StageRun) -> Stage:
    night = run.night
    history = run.download(run.commit)
    report = run.command("--upstream", run.commit, "--fetch", "--html", run.folder / STATUS_PAGE)
    patches = tuple(from_json(NightPatch, patch) for patch in report["patches"])
    verdicts = Counter(patch.verdict for patch in patches)
    needs_attention = any(verdict.needs_attention for verdict in verdicts)
    if needs_attention and report["missing"]:  # With what could not be fetched, the verdicts might be better.
        raise Unavailable(report["missing"][0].rstrip("."), network=True)

    night.patches = patches
    tally = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdicts[verdict])
    findings = [doubt for patch in patches for doubt in _doubts(patch)]
    (run.folder / REBASE_DIFF).unlink(missing_ok=True)
    if any(verdict.fails for verdict in verdicts):
        state = StageState.FAILED
        night.carries_to = report["newest_carrying"] and from_json(CommitInfo, report["newest_carrying"])
    else:
        state = StageState.ATTENTION if needs_attention else StageState.PASSED
        night.carries_to = night.xla
        for problem in _write_rebase_diff(run, history):
            findings.append(f"After {REBASE_DIFF}, this is left to do: {_sentence(problem)}")
    return Stage(state, f"{tally or 'No patches'}.", tuple(findings))


def _doubts(patch: NightPatch) -> Iterator[str]:
    """Say what a person must know of a patch before committing the night's diff, which takes every doubtful result."""
    if patch.suggestion:
        yield f"{patch.name}: upstream seems to have taken it, so {REBASE_DIFF} retires it. Check that first."
    for stale in patch.stale_names:
        doubt = f"{patch.name}: {stale.path} uses {stale.name}, which is gone."
        if stale.replacement:
            doubt += f" Upstream has {stale.replacement} instead."
        yield doubt


def _write_rebase_diff(run: StageRun, history: UpstreamHistory) -> list[Problem]:
    """Write what `rebase --accept-review --fetch` would change in the manifest's repository. Return what is left."""

    def nightly_of(package: str, day: str) -> str:
        if run.matching_wheel and run.matching_wheel.startswith(f"{package}=="):
            return run.matching_wheel
        return index.nightly_of(package, day)

    jax_ref = None
    if run.night.jax and run.night.follows == "jax":
        jax_ref = run.night.jax.commit
    session = Session(run.commit, jax_ref=jax_ref, accept_all=True, bump=BumpOptions(fetch=True))
    rebase = Rebase(run.work.series, history.onto(run.commit), session, dry_run=True)
    rebase.run(nightly_of=nightly_of)
    if not rebase.edit:
        return []

    root = run.manifest.folder.resolve()
    location = worktree.locate(root)
    prefix = location.prefix if location else ""
    left = list(rebase.edit.rule.left)
    change = []
    for path, new in sorted(rebase.edit.writes.items()):
        name = os.path.normpath(os.path.join(prefix, path))
        old = read_file(root / path)
        if old and new:
            new = File(new.data, old.mode)
        if name.startswith("../"):
            left.append(Problem("is outside the manifest's repository", "`xlapatch rebase` changes it too.", path))
        else:
            change.append(FileChange(name, name, old, new))
    if change:
        replace_file(run.folder / REBASE_DIFF, write_diff(tuple(change)))
    return left


def _flags(run: StageRun) -> Stage:
    if not run.manifest.profiles and not run.options.more.get("flags"):
        return Stage(StageState.NOT_RUN, "The manifest lists no profiles.")
    run.download(run.commit)
    report = run.command("--upstream", run.commit, "--fetch")
    found = {f"--{change['flag']} {change['summary']}": change["commit"] for change in report["changes"]}
    for profile in report["profiles"]:
        found |= {finding["message"]: finding["commit"] for finding in profile["findings"]}
    findings = tuple(f"{text} ({commit[:10]})." if commit else f"{text}." for text, commit in found.items())
    state = StageState.ATTENTION if report["needs_attention"] else StageState.PASSED
    return Stage(state, report["summary"], findings)


def _apply(run: StageRun) -> Stage:
    run.check_out(run.commit)
    report = run.command("--accept-review", *run.check_out_jax())
    carried = [patch["name"] for patch in report["patches"] if Verdict(patch["verdict"]).carries]
    of_jax = sum(name.startswith(JAX_PREFIX) for name in carried)
    summary = f"Patches applied: {len(carried) - of_jax}"
    if of_jax:
        summary += f", on {of_jax} of JAX's"
    return Stage(StageState.PASSED, f"{summary}.")


def _check(run: StageRun) -> Stage:
    run.check_out(run.commit)
    words = ["--tests", "--accept-review"]
    dated = re.fullmatch(r"(.+nightly.*)==.+\.dev\d{8}", run.manifest.check.wheel or "")
    if run.matching_wheel:
        words += ["--wheel", run.matching_wheel]
    elif dated and not run.commit.startswith(run.night.base):
        words += ["--wheel", dated[1]]  # Upstream has long left the base's nightly behind, so take tonight's.
    report = run.command(*words)

    findings, errors = [], []
    for file in sorted(report["files"], key=lambda file: file["answer"] != "fails"):
        if file["why"]:
            patches = file["patch"] or ", ".join(file["patches"])
            findings.append(f"{patches}: {file['path']} {file['answer']}: {file['why']}.")
        if file["answer"] == "fails":
            errors.append(file["error"])
    for test in report["pass_tests"]:
        if test["why"]:
            findings.append(f"{test['patch']}: pass test {test['answer']}: {test['why']}.")
    failed: dict[str, str] = {}
    for test in report["tests"]:
        if test["why"]:
            findings.append(f"{test['path']} {test['answer']}: {test['why']}.")
        failed |= {case["name"]: case["output"] for case in test["cases"] if case["answer"] == "fails"}
    run.night.set_failures(run.name, failed)
    findings = [*(f"{name} fails with the series." for name in failed), *findings, *report["stale_breaks"]]
    errors += failed.values()
    state = {0: StageState.PASSED, 1: StageState.FAILED}.get(report["exit"], StageState.PARTIAL)
    return Stage(state, report["summary"], tuple(findings), "".join(errors[:1]))


# Building the patched compiler


def _quick_build(run: StageRun) -> Stage:
    """Make a quick build. Where none can be made, a full build that is expected may still test the night."""
    try:
        stage = _build_on_some_wheel(run)
    except XlapatchError as error:
        stage = stage_for(error)
    if stage.state is StageState.UNAVAILABLE and "build" in run.night.expected:
        return Stage(StageState.PARTIAL, _EXCUSED, (stage.summary, *stage.findings), stage.output)
    return stage


def _build_on_some_wheel(run: StageRun) -> Stage:
    """Build on the newest wheel. If that wheel does not build or load, go back to an older one and say so."""
    night = run.night
    if night.follows != "wheel":
        _choose_wheel(run, run.commit)
    newest = night.wheel, night.wheel_xla
    first = stage = _build_plugin(run)
    findings = []
    older = itertools.islice(_older_wheels(run), _MOST_OLDER_WHEELS)
    while stage.state is StageState.UNAVAILABLE:
        findings.append(f"{night.wheel} does not build or load: {stage.summary}")
        if not (fallback := next(older, None)):
            night.wheel, night.wheel_xla = newest
            return replace(first, findings=(*first.findings, *findings[1:]))
        tell(f"{findings[-1]} Going back to {fallback[0]}.")
        night.wheel, night.wheel_xla = fallback
        stage = _build_plugin(run)

    assert night.wheel_xla
    if night.wheel_xla != night.xla:
        findings.append(f"This is of {night.wheel_xla.commit[:10]}, from {night.wheel_xla.date}, not of tonight's XLA.")
        if stage.state is StageState.FAILED:
            stage = replace(stage, state=StageState.UNAVAILABLE)
    if findings and stage.state is StageState.PASSED:
        stage = replace(stage, state=StageState.PARTIAL)
    return replace(stage, findings=(*findings, *stage.findings), output=stage.output or first.output)


def _older_wheels(run: StageRun) -> Iterator[tuple[str, CommitInfo]]:
    """Give other wheels to try, each with its commit. The last that worked comes first, as a break may last weeks."""
    tried = {run.night.wheel}
    history = run.download(run.commit)
    spec = matching.spec_for(run.manifest, run.options.wheel, at_base=run.commit == history.base)
    for old in reversed(run.earlier):
        if old.wheel and old.wheel_xla and old.stages[QUICK_TEST].state.is_answer:
            is_in_range = old.base == run.night.base or old.wheel_xla.commit == history.base
            if is_in_range and old.wheel.startswith(f"{spec}==") and old.wheel not in tried:
                tried.add(old.wheel)
                yield old.wheel, old.wheel_xla
            break
    for found in matching.newest_first(spec, CommitRange(history.repo, history.base, run.commit)):
        if found.wheel not in tried:
            yield found.wheel, history.commit_info(found.commit)


def _build_plugin(run: StageRun) -> Stage:
    """Build on the night's wheel, and load the result in JAX. `unavailable` means that the series is not at fault."""
    night, out = run.night, run.folder / PLUGIN
    assert night.wheel and night.wheel_xla
    shutil.rmtree(out, ignore_errors=True)
    run.check_out(night.wheel_xla.commit)
    # The plugin is loaded by a release of JAX. Only the base's JAX is one, and has patches that fit.
    jax = (night.follows == "base" and run.check_out_jax()) or ["--no-jax"]
    try:
        report = run.command("--quick", "--backend=cuda", "--wheel", night.wheel, *jax, "--accept-review", "--out", out)
        stage = _judge_build(run, report, night.wheel_xla.commit)
        if report["built"]:
            run.install(PLUGIN)
    except NoReport:
        raise
    except (Unavailable, NotCarried) as error:
        shutil.rmtree(out, ignore_errors=True)  # So that no later stage tests a build that does not load.
        return stage_for(error)
    return stage


def _build(run: StageRun) -> Stage:
    if not run.night.jax:
        summary = "The night has no JAX. Pass --jax-ref when it begins, or for the base set `jax.ref` in the manifest."
        return Stage(StageState.UNAVAILABLE, summary)
    run.check_out(run.commit)
    out = run.folder / WHEELS
    shutil.rmtree(out, ignore_errors=True)
    # Each night may download another LLVM. In this folder, those archives are pruned with the rest of Bazel's cache.
    words = [f"--bazel-option=--repository_cache={CacheFolder.BAZEL.path / DOWNLOADS}"]
    if run.night.follows in ("xla", "wheel"):
        words.append("--allow-mismatch")
    report = run.command("--accept-review", *run.check_out_jax(), "--out", out, *words)
    return _judge_build(run, report, run.commit)


def _judge_build(run: StageRun, report: Json, commit: str) -> Stage:
    """Judge the report of either kind of build."""
    if failure := report["failure"]:
        blame = []
        if failure["patch"]:
            blame.append(f"The patch {failure['patch']} wrote {failure['path']}:{failure['line']}.")
        state = StageState.UNAVAILABLE if failure["cause"] == Unavailable.cause else StageState.FAILED
        message = failure["message"]
        return Stage(state, f"{message[0].upper()}{message[1:]}.", tuple(blame), failure["text"])

    backend = report["options"]["backend"]
    if backend != "cpu":  # The machine that tests it may have no checkout to read XLA's description of a GPU from.
        with contextlib.suppress(XlapatchError):  # The suite says so if it needs one.
            description = gpu_description(default_gpu(backend), run.work.xla, run.manifest, commit)
            replace_file(run.folder / GPU, description.encode())
    summary = f"{'Had built' if report['cached'] else 'Built'} {report['version']}"
    if report["tensorflow"]:
        summary += f" on {report['tensorflow']}"
    if absent := run.work.series.on - {patch["name"] for patch in report["patches"]}:
        findings = tuple(f"{name} is not in the build, so it is not tested." for name in sorted(absent))
        return Stage(StageState.PARTIAL, f"{summary}.", findings)
    return Stage(StageState.PASSED, f"{summary}.")


# Running the suite on it


def _quick_test(run: StageRun) -> Stage:
    if record := run.record_of(PLUGIN):
        return _suite(run, PLUGIN, "--target", suite_targets(record.options.backend))
    build = run.night.stages[QUICK_BUILD]
    if build.state is StageState.UNAVAILABLE or build.summary == _EXCUSED:
        return Stage(StageState.NOT_RUN, "There is no quick build to test.")
    return Stage(StageState.UNAVAILABLE, f"The night's folder has no quick build. Run the {QUICK_BUILD} stage first.")


def _install(run: StageRun) -> Stage:
    if build := _build_to_test(run):
        return Stage(StageState.PASSED, f"Installed in {run.install(build)}.")
    return Stage(StageState.NOT_RUN, "There is no build for the test stage.")


def _test(run: StageRun) -> Stage:
    build = _build_to_test(run)
    if not build and run.night.stages[QUICK_TEST].state.is_answer:
        return Stage(StageState.NOT_RUN, f"There is no full build, and the {QUICK_TEST} stage has run the suite.")
    record = build and run.record_of(build)
    if targets := _targets_given(run):
        is_on_gpus = "gpu" in targets
    else:
        is_on_gpus = bool(record and record.options.backend != "cpu")
    gpu = run.folder / GPU
    if is_on_gpus and gpu.is_file():
        return _suite(run, build, "--gpu", gpu)
    return _suite(run, build)


def _targets_given(run: StageRun) -> str:
    """Return the user's --target for the test stage, if there is one."""
    words = [word for option in run.options.more.get("test", ()) for word in option.split("=", 1)]
    return dict(itertools.pairwise(words)).get("--target", "")


def _build_to_test(run: StageRun) -> str | None:
    """Name the folder of the full build. Without one, the quick build serves on a target that the user has named."""
    if run.night.stages["build"].state in (StageState.PASSED, StageState.PARTIAL):
        return WHEELS
    if _targets_given(run) and run.record_of(PLUGIN):
        return PLUGIN
    return None


def _suite(run: StageRun, build: str | None, *options: str | Path) -> Stage:
    """Run the suite on the build in that folder, or else on stock jaxlib, and judge its report."""
    python = str(run.install(build)) if build else sys.executable
    out = run.folder / TEST_FOLDERS[run.name]
    report = run.command("--python", python, "--junit", f"{out}.xml", "--out", out, *options)

    tallies, failed = [], {}
    for part in (report, *report["also"]):
        devices = part["environment"]
        target = devices["target"]
        kind = {"cpu": "virtual", "gpu-compile": "described"}.get(target, devices["device_kind"])
        tally = ", ".join(f"{number} {outcome}" for outcome, number in part["summary"].items() if number)
        tallies.append(f"{tally} on {target} ({devices['devices']} {kind})")
        suffix = "" if part is report else f" on {target}"
        for case in part["cases"]:
            if case["outcome"] == "failed":
                failed[case["name"] + suffix] = case["message"].partition("\n")[0]
    run.night.set_failures(run.name, failed)

    findings = (*(f"{name}: {message}" for name, message in failed.items()), *report["unproven"])
    used, state, summary = report["environment"], StageState(report["state"]), "; ".join(tallies)
    if not (build and used["python"].startswith(python)):
        summary = f"Stock jaxlib {used['jaxlib']} stood in for a build, so the patches were not tested. {summary}."
        if state is StageState.PASSED:
            state = StageState.PARTIAL
    elif used["build"]:
        summary += f". That is the quick build {used['build']}."
    else:
        summary += f". That is jaxlib {used['jaxlib']}."
    return Stage(state, summary, findings)


RUNNERS = {
    "fetch": _fetch,
    "status": _status,
    "flags": _flags,
    "apply": _apply,
    "check": _check,
    QUICK_BUILD: _quick_build,
    QUICK_TEST: _quick_test,
    "build": _build,
    "install": _install,
    "test": _test,
}
