"""Try the series on today's upstream, test it, and write a report.

The stages are fetch, status, flags, apply, check, quick-build, quick-test,
build, install, test and report. It works in checkouts of its own, and changes
none of your files. A call without `fetch` takes up the last run in DIR, perhaps
from another machine; a run that was killed goes on where it stopped.
"""

import argparse
import contextlib
import json
import os
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from xlapatch.automation.night import (
    JUNIT,
    LOGS,
    PAGE,
    PLUGIN,
    QUICK_BUILD,
    QUICK_TEST,
    QUICK_TESTS,
    REBASE_DIFF,
    REPORT,
    STAGES,
    STATUS_PAGE,
    SUMMARY,
    TEST_FOLDERS,
    TESTS,
    WHEELS,
    Night,
    NightlyFolder,
    StageState,
)
from xlapatch.automation.nightly import run_night
from xlapatch.automation.stages import COMMANDS, NightlyOptions
from xlapatch.carry.revisions import CommitInfo
from xlapatch.carry.verdicts import Verdict
from xlapatch.cli import options
from xlapatch.cli.output import junit, markup
from xlapatch.cli.output.tables import Row, colour_of, commit_line, table
from xlapatch.cli.output.terminal import SCHEMA, command_line, print_json, say, suggest, tidy_path
from xlapatch.errors import BadInput, did_you_mean
from xlapatch.system.folder import replace_file
from xlapatch.system.store import plain

EXAMPLE = """xlapatch nightly --out night --follow wheel
  xlapatch nightly --out night --stages build --with build='--backend cuda'"""
_MOST_FINDINGS = 10
_NIGHTS_SHOWN = 14
_FOLLOWS = {"jax": "the XLA that JAX pins", "wheel": "the newest wheel", "xla": "XLA's tip", "base": "the series' base"}
_FILES = {
    STATUS_PAGE: "Each patch in full, with both sides of any conflict",
    REBASE_DIFF: "The rebased manifest and patches, for git apply",
    WHEELS: "The wheels, their record and Bazel's log",
    TESTS: "The HLO and the logs of the tests",
    PLUGIN: "The quick build, its record and its log",
    QUICK_TESTS: "The HLO and the logs of the tests on the quick build",
}
_BISECTED = {"check": [], QUICK_TEST: ["--quick", "--backend", "cuda"]}
"""The options of `bisect` that repeat a stage. It does not run XLA's own tests."""
# The worst comes first.
_TROUBLES = {
    StageState.FAILED: "The {} stage failed",
    StageState.NETWORK: "The network failed in the {} stage",
    StageState.TIMED_OUT: "The {} stage ran out of time",
    StageState.INTERRUPTED: "The {} stage was interrupted",
    StageState.MISSING: "The {} stage never ran",
    StageState.ATTENTION: "The {} stage needs a person",
    StageState.UNAVAILABLE: "The {} stage cannot run here",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the reports, logs, wheels and history")
    follow_help = "the XLA that JAX pins, the newest wheel's, XLA's tracked branch, or the series' base (default: jax)"
    add("--follow", choices=_FOLLOWS, default="jax", help=follow_help)
    add("--stages", default=",".join(STAGES), metavar="A,B", help="run only these (default: all)")
    with_help = "more options for that stage's command"
    add("--with", dest="more", metavar="STAGE=ARGS", help=with_help, action="append", default=[])
    options.add_json(parser)

    add = parser.add_argument_group("what the night is built on").add_argument
    add("--wheel", metavar="SPEC", help="the TensorFlow wheel, or the package of nightlies; default: check.wheel's")
    add("--jax-ref", metavar="REF", help="default: JAX's main branch; with --follow base, the manifest's jax.ref")

    add = parser.add_argument_group("running unattended").add_argument
    add("--expect", metavar="A,B", help="stages that other calls will run; the report fails if one has not begun")
    add("--time-limit", metavar="STAGE=T", help="such as build=5h", action="append", default=[])
    add("--retries", type=int, choices=range(10), default=3, metavar="N", help="when the network fails (default: 3)")
    add("--retry-wait", type=options.duration, default=30, metavar="T", help="doubled each time (default: 30s)")
    add("--keep", type=options.positive, default=7, metavar="N", help="runs whose logs and wheels stay (default: 7)")
    add("--restart", action="store_true", help="begin a new run even if the last one is unfinished or damaged")

    options.add_selection(parser)
    places = parser.add_argument_group(options.PLACES)
    options.add_workspace(places)
    places.add_argument("--jax", type=Path, metavar="DIR", help="a clone of JAX to borrow from; default: ../jax")


def run(args: argparse.Namespace) -> int:
    chosen = _options(args)
    out = args.out.resolve()
    folder, code = run_night(options.workspace(args), out, chosen, partial(_publish, args))
    report = NightReport(folder, out, args)
    if args.json:
        print_json(report.as_json() | {"exit": code})
        return code
    _show(report)
    if "report" in chosen.stages:
        say(f"The report is {tidy_path(out / PAGE)}")
    else:
        say(f"The logs are in {tidy_path(folder.of(report.night))}")
    return code


def _options(args: argparse.Namespace) -> NightlyOptions:
    more: dict[str, list[str]] = {}
    limits = {}
    try:
        for given in args.more:
            name, _, words = given.partition("=")
            more.setdefault(_stage(name, COMMANDS), []).extend(shlex.split(words))
        for given in args.time_limit:
            name, _, time = given.partition("=")
            limits[_stage(name, STAGES[:-1])] = options.duration(time)
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise BadInput(str(error), "Write them as --with build='--backend cuda' and --time-limit build=5h.") from None
    return NightlyOptions(
        stages=_stages(args.stages),
        follows=args.follow,
        jax_ref=args.jax_ref,
        more=more,
        limits=limits,
        retries=args.retries,
        retry_wait=args.retry_wait,
        keep=args.keep,
        restart=args.restart,
        expected=_stages(args.expect or "fetch"),
        wheel=args.wheel,
    )


def _stages(text: str) -> list[str]:
    return [_stage(name.strip(), STAGES) for name in text.split(",")]


def _stage(name: str, known: Collection[str]) -> str:
    if name not in known:
        raise BadInput(f"'{name}' is no stage here", did_you_mean(name, known))
    return name


@dataclass(frozen=True)
class NightChange:
    """One thing that is different tonight."""

    kind: str
    """patch, stage or test."""
    name: str
    before: str | None
    after: str | None
    responsible: CommitInfo | None = None

    @property
    def line(self) -> str:
        if self.kind == "stage":
            return f"The {self.name} stage went from {self.before} to {self.after}"
        if self.kind == "test":
            return f"The test {self.name} {'now fails' if self.after else 'no longer fails'}"
        if not self.after:
            return f"{self.name} has left the series"
        if not self.before:
            return f"{self.name} is new, with the verdict {self.after}"
        return f"{self.name} went from {self.before} to {self.after}"


class NightReport:
    """The report on the last night in `folder`. Its links are relative to `at`, where it will lie.

    It is read in the morning, so it opens with the night's state, the next command, and how far the series carries.
    """

    def __init__(self, folder: NightlyFolder, at: Path, args: argparse.Namespace) -> None:
        self.folder = folder
        self._at = at
        *self._earlier, night = folder.nights
        self.night = night
        self.follows = _FOLLOWS.get(night.follows, night.follows)
        self.ran = {name: stage for name, stage in night.stages.items() if stage.state is not StageState.NOT_RUN}
        self.changes = sorted(self._changes(), key=lambda change: change.after != Verdict.CONFLICT)
        self.news = [change for change in self.changes if StageState.NOT_RUN not in (change.before, change.after)]
        """The changes that a person is shown."""
        self.troubled = [patch for patch in night.patches if patch.verdict.needs_attention]
        self.troubled.sort(key=lambda patch: (patch.verdict != Verdict.CONFLICT, not patch.verdict.fails))
        self.state, worst = self._judge()
        self.headline = self._headline(worst)
        self.next_command = self._next_command(worst)
        if self.next_command:
            self.next_command += _repeated(args, self.next_command[0])
        self.files = {link: what for name, what in _FILES.items() if (link := self.link(name))}

    def _judge(self) -> tuple[StageState, list[str]]:
        """Return the night's state, and the stages that give it. It passes only if every stage that proves it did."""
        for state in _TROUBLES:
            if worst := [name for name, stage in self.ran.items() if stage.state is state]:
                return state, worst
        proving = ["status", "apply", "check"]
        if "build" in self.ran:  # A full build, once tried, outranks the quick one.
            proving += ["build", "test"]
        else:
            proving += [QUICK_BUILD, QUICK_TEST, *(self.ran.keys() & {"test"})]
        if unproven := [name for name in proving if self.night.stages[name].state is not StageState.PASSED]:
            return StageState.PARTIAL, unproven
        return StageState.PASSED, []

    def _headline(self, worst: list[str]) -> str:
        if self.state is StageState.PARTIAL:
            return f"Nothing failed, but these are not proven: {', '.join(worst)}"
        if self.state is StageState.PASSED:
            if self.night.follows in ("wheel", "base"):  # Either may be far behind upstream.
                return f"The series passes on {self.follows}"
            return "The series survives today's upstream"
        if not (worst[0] == "status" and self.state.is_answer and self.troubled):
            return _TROUBLES[self.state].format(worst[0])
        patch, *more = self.troubled
        headline = f"{patch.name}: {patch.verdict}"
        if patch.responsible:
            headline += f" since {patch.responsible.commit[:10]}"
        if patch.suggestion:
            headline += ", and may be retired"
        if more:
            headline += f", and {len(more)} more to look at"
        return headline

    def _next_command(self, worst: list[str]) -> list[str]:
        """Suggest a rebase, a bisection of what broke, or the stages that are still to run."""
        night = self.night
        again = ["nightly", "--out", tidy_path(self.folder.path)]
        if not night.xla:
            return [*again, "--follow", night.follows]
        commit = night.xla.commit
        if self.state.exit_code == 0 or (self.state.is_answer and worst[0] == "status"):
            if not night.patches or commit.startswith(night.base):
                return []
            if night.jax and night.follows == "jax":
                return ["rebase", "--jax-ref", night.jax.commit, "--fetch"]
            return ["rebase", "--onto", commit, "--fetch"]
        if self.state is StageState.ATTENTION:
            return ["flags", "--upstream", commit, "--fetch"]
        if self.state is StageState.FAILED and worst[0] in _BISECTED and not night.failed_xla_tests:
            good = night.base
            for old in self._earlier:
                if old.xla and old.stages[worst[0]].state is StageState.PASSED:
                    good = old.xla.commit
            if not commit.startswith(good):
                return ["bisect", "--good", good[:12], "--bad", commit[:12], *_BISECTED[worst[0]]]
        unproven = (name for name in night.expected if night.stages[name].state is not StageState.PASSED)
        return [*again, "--stages", ",".join([*unproven, "report"])]

    @property
    def reach(self) -> str:
        """How far the series still carries, if `status` has told."""
        night = self.night
        if not night.carries_to:
            if any(patch.verdict.fails for patch in night.patches):
                return f"No commit past the base, {night.base[:10]}, is known to take the whole series."
            return ""
        place = f"{night.carries_to.commit[:10]}, of {night.carries_to.date}"
        if night.carries_to == night.xla:
            return f"The series carries all the way to tonight's XLA: {place}."
        return f"The series carries as far as {place}."

    @property
    def not_run(self) -> str:
        if others := [name for name in STAGES if name not in self.ran]:
            return f"Not run: {', '.join(others)}."
        return ""

    @property
    def no_change(self) -> str:
        if self._earlier:
            return f"No verdict has changed since {self._earlier[-1].started[:10]}."
        return "This is the first run."

    def link(self, name: str, night: Night | None = None) -> str | None:
        """Return the link to a file of a run, if it exists."""
        path = self.folder.of(night or self.night) / name
        if not path.exists():
            return None
        return os.path.relpath(path, self._at)

    def _changes(self) -> Iterator[NightChange]:
        night = self.night
        if last := self._last_answer("status"):
            before = {patch.name: patch.verdict for patch in last.patches}
            for patch in night.patches:
                verdict = before.pop(patch.name, None)
                if verdict != patch.verdict:
                    yield NightChange("patch", patch.name, verdict, patch.verdict, patch.responsible)
            for name, verdict in before.items():
                yield NightChange("patch", name, verdict, None)
        for last in self._earlier[-1:]:
            for name in STAGES[:-1]:
                was, state = last.stages[name].state, night.stages[name].state
                if was != state:
                    yield NightChange("stage", name, was, state)
        for stage, suffix in (("check", " of XLA's"), (QUICK_TEST, " of the quick build"), ("test", "")):
            if last := self._last_answer(stage):
                failed, fails = last.failures(stage), night.failures(stage)
                yield from (NightChange("test", case + suffix, None, "failed") for case in fails if case not in failed)
                yield from (NightChange("test", case + suffix, "failed", None) for case in failed if case not in fails)

    def _last_answer(self, stage: str) -> Night | None:
        """Find the night to compare a stage with. One on which it gave no answer is passed over, to hide no change."""
        if self.night.stages[stage].state.is_answer:
            for night in reversed(self._earlier):
                if night.stages[stage].state.is_answer:
                    return night
        return None

    def as_json(self) -> dict[str, object]:
        stages = {}
        for name, stage in self.night.stages.items():
            stages[name] = {**plain(stage), "log": self.link(f"{LOGS}/{name}.log")}
        return {
            "schema": SCHEMA,
            "state": self.state,
            "headline": self.headline,
            "exit": self.night.exit_code(),
            "next": self.next_command and ["xlapatch", *self.next_command],
            "changes": self.changes,
            **plain(self.night),
            "stages": stages,
            "files": self.files,
        }


def _repeated(args: argparse.Namespace, command: str) -> list[str]:
    """List the options that `command` needs to mean the same series. Those of --with may hold secrets, and stay out."""
    words = options.repeated(args)
    if command in ("nightly", "bisect"):
        for name in ("only", "skip", "enable"):
            if patches := getattr(args, name):
                words += [f"--{name}", ",".join(patches)]
    return words


def _show(report: NightReport) -> None:
    say(report.headline, style=colour_of(report.state))
    if report.next_command:
        suggest(*report.next_command)
    if report.reach:
        say(report.reach)
    print()
    for change in report.news:
        if change.responsible:
            say(f"{change.line}: {commit_line(change.responsible)}", hang=2)
        else:
            say(f"{change.line}.", hang=2)
    if report.news:
        print()
    rows = [Row(name, stage.state, [stage.summary, *stage.findings[:3]]) for name, stage in report.ran.items()]
    table(rows, Row("STAGE", "STATE", ["RESULT"]))
    if report.not_run:
        say(report.not_run)
    print()


def _publish(args: argparse.Namespace, folder: NightlyFolder) -> None:
    """Write the reports at the top of `folder`, and again in the run's own folder, where they outlast the night."""
    for place in (folder.of(folder.nights[-1]), folder.path):
        report = NightReport(folder, place, args)
        texts = {
            PAGE: _page(report),
            SUMMARY: "\n".join([*_markdown_opening(report), *_markdown_stages(report)]),
            REPORT: json.dumps(report.as_json(), indent=2, default=plain),
        }
        for name, text in texts.items():
            replace_file(place / name, f"{text}\n".encode(errors="backslashreplace"))
        replace_file(place / JUNIT, _junit(report))


def _page(report: NightReport) -> str:
    nights = report.folder.nights[-_NIGHTS_SHOWN:]
    verdicts = [{patch.name: patch.verdict for patch in night.patches} for night in nights]
    latest = next(filter(None, reversed(verdicts)), {})
    history = {name: [known.get(name, StageState.NOT_RUN) for known in verdicts] for name in latest}
    command = command_line(*report.next_command)
    return markup.page(
        "output/nightly.html", report=report, night=report.night, nights=nights, history=history, next_command=command
    )


def _markdown_opening(report: NightReport) -> Iterator[str]:
    yield f"# {markup.text(report.headline)}\n"
    if report.next_command:
        yield "Next:\n"
        yield markup.block(command_line(*report.next_command), "sh")
    if report.reach:
        yield f"{report.reach}\n"
    yield "## Since the last run\n"
    for change in report.news:
        yield f"- {markup.text(change.line)}{_because_of(change.responsible)}"
    if not report.news:
        yield report.no_change
    if report.troubled:
        yield "\n## Patches to look at\n"
    for patch in report.troubled:
        name, summary = markup.text(patch.name), markup.text(patch.summary)
        yield f"- **{name}**, {patch.verdict}: {summary}{_because_of(patch.responsible)}"


def _because_of(commit: CommitInfo | None) -> str:
    """End a line, with the commit that is responsible if there is one."""
    if commit:
        return f": {markup.commit(commit)}"
    return "."


def _markdown_stages(report: NightReport) -> Iterator[str]:
    night = report.night
    yield f"\n## Stages\n\nThe run {night.id} follows {report.follows}.\n"
    for name, commit in (("XLA", night.xla), ("JAX", night.jax)):
        if commit:
            yield f"- **{name}:** {markup.commit(commit)}"
    yield "\n| Stage | State | Result |\n|---|---|---|"
    for name, stage in report.ran.items():
        yield f"| {name} | {stage.state} | {markup.text(stage.summary)} |"
    if report.not_run:
        yield f"\n{report.not_run}"
    for name, stage in report.ran.items():
        if stage.findings or stage.output:
            yield f"\n### {name}\n"
        for finding in stage.findings[:_MOST_FINDINGS]:
            yield f"- {markup.text(finding)}"
        if more := stage.findings[_MOST_FINDINGS:]:
            yield f"- And {len(more)} more."
        if stage.output:
            yield f"\n{markup.block(stage.output)}"
    if report.files:
        yield "\n## Files\n"
    for link, what in report.files.items():
        yield f"- `{link}`: {what}."


def _junit(report: NightReport) -> bytes:
    night = report.night
    stages = []
    for name, stage in night.stages.items():
        tag = {1: "failure", 3: "error"}.get(stage.state.exit_code)
        if stage.state in (StageState.NOT_RUN, StageState.PARTIAL):
            tag = "skipped"
        text = "\n".join((f"{stage.state}: {stage.summary}", *stage.findings, stage.output)).strip()
        stages.append(junit.JunitCase(name, tag, text, stage.seconds or 0))
    patches = []
    for patch in night.patches:
        tag = None
        if patch.verdict is Verdict.OFF:
            tag = "skipped"
        elif patch.verdict.needs_attention:
            tag = "failure"
        text = f"{patch.verdict}: {patch.summary}"
        if patch.responsible:
            text += f"\n{commit_line(patch.responsible)}"
        patches.append(junit.JunitCase(patch.name, tag, text))
    changes = {"since the last run": "; ".join(change.line for change in report.changes)}
    suites = [junit.suite("xlapatch.stages", stages, changes), junit.suite("xlapatch.patches", patches, {})]
    for name, tests in TEST_FOLDERS.items():
        if night.stages[name].state.is_answer:
            with contextlib.suppress(OSError, ElementTree.ParseError):
                root = ElementTree.parse(report.folder.of(night) / f"{tests}.xml").getroot()
                if name == QUICK_TEST:
                    _mark_as_quick(root)
                suites.extend(root)
    return junit.render(*suites)


def _mark_as_quick(root: ElementTree.Element) -> None:
    """Rename the suites, so that a server does not take their cases for those of the full build."""
    for suite in root:
        name = suite.get("name", "").replace("xlapatch.", "xlapatch.quick.", 1)
        suite.set("name", name)
        for case in suite.iter("testcase"):
            case.set("classname", name)
