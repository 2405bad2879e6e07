"""Compile the C++ files that the series or an unsaved edit touches, with no build.

It runs the patches' pass tests, and with --tests XLA's own too. Third-party
headers come from the checkout's compile_commands.json, or else from a
TensorFlow wheel. The series need not be applied, and the checkout is not
changed. Exit 3 means that nothing failed, but something could not be checked.
"""

import argparse
import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from xlapatch.builds.check import CheckOptions, CheckReport, check
from xlapatch.builds.check.files import FileResult
from xlapatch.builds.check.googletest import CaseResult
from xlapatch.builds.check.run_tests import XlaTestResult
from xlapatch.builds.check.workspace import Answer, Library
from xlapatch.cli import options
from xlapatch.cli.output import junit
from xlapatch.cli.output.junit import JunitCase
from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import count, gauge, print_json, quote, say, show_problems, tidy_path
from xlapatch.errors import BadInput, Problem
from xlapatch.system.store import plain
from xlapatch.system.text import some

EXAMPLE = "xlapatch check --tests\n  xlapatch check --only disable-dot-merger --tests xla/service/hlo_cse.cc -k Dot"
_COUNTED = {
    Answer.PASSES: "passed",
    Answer.FAILS: "failed",
    Answer.BROKEN: "broken on purpose",
    Answer.FAILS_ON_STOCK: "failed on stock code too",
    Answer.SKIPPED: "skipped",
}
_TAGS = {Answer.COMPILES: None, Answer.PASSES: None, Answer.FAILS: "failure"}
_MOST_FAILURES = 3
_MOST_LINES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    tests_help = "also run XLA's C++ tests: those of these files or folders, or else of the changed files"
    add("--tests", nargs="*", action="extend", metavar="PATH", help=tests_help)
    pick_help = "with --tests: only those whose names hold this, with * for any text; may be repeated"
    add("-k", dest="picks", action="append", default=[], metavar="PATTERN", help=pick_help)
    add("--no-pass-tests", action="store_true", help="leave out the patches' pass tests")

    selection = options.add_selection(parser)
    selection.add_argument("--accept-review", action="store_true", help="also check `review` and `partial` results")

    options.add_places(parser, objects=True)

    output = options.add_output(parser)
    output.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")

    toolchain = parser.add_argument_group("the toolchain")
    options.add_toolchain(toolchain)
    database_help = "take each file's flags from here; default: the one at the top of the checkout, if any"
    toolchain.add_argument("--compile-commands", type=Path, metavar="FILE", help=database_help)


def run(args: argparse.Namespace) -> int:
    series = options.series(args)
    if args.compile_commands and not args.compile_commands.is_file():
        raise BadInput(f"{args.compile_commands} is not a file", "Give --compile-commands a compile_commands.json.")
    if args.picks and args.tests is None:
        raise BadInput("-k picks among XLA's own tests", "Add --tests. To pick patches, use --only.")
    if args.junit:  # A bad path shows now rather than in minutes, and no earlier report can pass for this one.
        args.junit.parent.mkdir(parents=True, exist_ok=True)
        args.junit.write_bytes(b"")
    request = options.request(args, series.manifest, may_fetch=False)
    toolchain = options.toolchain(args)
    wanted = CheckOptions(toolchain, args.compile_commands, not args.no_pass_tests, args.tests, args.picks)
    with gauge("Checking") as progress:
        report = check(series, request, wanted, progress)
    if args.junit:
        args.junit.write_bytes(_as_junit(report))
    if args.json:
        print_json(_as_json(report))
    else:
        _show_source(report.compile_commands, report.wheel)
        _show_tables(report)
        _show_errors(report)
        _show_warnings(report)
        say(_summary(report), style="bold")
    return report.exit


def _show_source(database: Path | None, library: Library | None) -> None:
    if database:
        say(f"The flags are from {tidy_path(database)}.")
    if library:
        match = library.match
        same = match.compared - len(match.differing)
        say(f"{library.wheel.name}: {same:,} of its {match.compared:,} XLA headers match.")
    if database or library:
        print()


def _show_tables(report: CheckReport) -> None:
    tables = {
        "File": [Row(file.path, file.answer, [_remark(file)]) for file in report.files],
        "Pass test": [Row(test.patch, test.answer, [test.why]) for test in report.pass_tests],
        "XLA's tests": [Row(test.path, test.answer, [test.why or _counts(test.cases)]) for test in report.tests],
    }
    for title, rows in tables.items():
        brief = [row._replace(name=posixpath.basename(row.name)) for row in rows]
        if len({row.name for row in brief}) == len(rows):
            rows = brief
        if rows:
            table(rows, Row(title, "Answer"))
            print()


def _remark(file: FileResult) -> str:
    patches = ", ".join(file.patches) or "unsaved edits"
    if file.answer is Answer.FAILS:
        return f"{file.patch or patches}: {file.why}"
    if not file.why and file.compiled != file.path:
        return f"as part of {file.compiled}"
    return file.why or patches


def _counts(cases: Sequence[CaseResult]) -> str:
    counts = Counter(case.answer for case in cases)
    return ", ".join(f"{counts[answer]:,} {words}" for answer, words in _COUNTED.items() if counts[answer])


def _show_errors(report: CheckReport) -> None:
    """Show each error once, though a file that does not compile also stops the tests that need it."""
    headings: dict[str, str] = {}
    for file in report.files:
        if not file.missing:
            headings.setdefault(file.error, _heading(file))
    for pass_test in report.pass_tests:
        if not pass_test.missing:
            headings.setdefault(pass_test.output, f"The pass test of {pass_test.patch}:")
    for test in report.tests:
        headings.setdefault(test.output, f"{test.path}:")
    for text, heading in headings.items():
        if text:
            say(heading, style="bold")
            quote(text)
    for test in report.tests:
        _show_failures(test)


def _heading(file: FileResult) -> str:
    if file.answer is Answer.UNCHECKED:
        return f"{file.path} cannot be checked here:"
    if file.patch:
        return f"The patch {file.patch} wrote {file.where}:"
    if not file.patches:
        return f"With your unsaved edits, {file.path} fails:"
    return f"No patch wrote {file.where}, but {file.compiled} compiles without the series:"


def _show_failures(test: XlaTestResult) -> None:
    failed = [case for case in test.cases if case.answer is Answer.FAILS]
    for case in failed[:_MOST_FAILURES]:
        say(f"{case.name} fails with the series:", style="bold")
        quote(case.output, _MOST_LINES)
    if rest := [case.name for case in failed[_MOST_FAILURES:]]:
        say(f"Also failing in {test.path}: {some(rest, _MOST_LINES)}. See why with -k NAME, --json or --junit.")
    if failed:
        say("If a patch is meant to break them, list their patterns under its `breaks` in the manifest.")
        print()
    if on_stock := [case for case in test.cases if case.answer is Answer.FAILS_ON_STOCK]:
        say(f"Failing without the series too, in {test.path}: {some([case.name for case in on_stock])}.")
        if test.answer is Answer.UNCHECKED:
            quote(on_stock[0].output, _MOST_LINES)


def _show_warnings(report: CheckReport) -> None:
    problems = [Problem(line, "Take the pattern out of `breaks`, or mend it.") for line in report.stale_breaks]
    for lack in report.warnings:
        message = f"{lack.patch} includes {lack.include}, which {lack.target} has no dependency for"
        problems.append(Problem(message, f"Add {lack.wanted} to its deps.", lack.path))
    show_problems(problems, "warning")
    if report.wheel and report.wheel.lacking:
        show_problems(report.wheel.lacking, "warning")
    elif any(result.missing for results in (report.files, report.pass_tests) for result in results):
        say("Pass --include with a folder that has the missing header, or use a compile_commands.json.")


def _summary(report: CheckReport) -> str:
    compiled = sum(file.answer is Answer.COMPILES for file in report.files)
    text = f"{compiled} of {count(len(report.files), 'file')} compiled"
    if report.pass_tests:
        passed = sum(test.answer is Answer.PASSES for test in report.pass_tests)
        text += f", and {passed} of {count(len(report.pass_tests), 'pass test')} passed"
    text += "."
    if report.other_files:
        text += f" {count(len(report.other_files), 'other file')}: deleted, or not C++."
    if report.tests:
        text += f" XLA's tests: {_counts([case for test in report.tests for case in test.cases]) or 'none ran'}."
    return text


def _as_json(report: CheckReport) -> dict[str, object]:
    library = report.wheel
    wheel = library and {"name": library.wheel.name, **plain(library.match)}
    return plain(report) | {"summary": _summary(report), "wheel": wheel}


def _as_junit(report: CheckReport) -> bytes:
    suites = {
        "files": [_junit_case(file.path, file.answer, file.why, file.error) for file in report.files],
        "pass-tests": [_junit_case(test.patch, test.answer, test.why, test.output) for test in report.pass_tests],
        "breaks": [JunitCase(line, "skipped", line) for line in report.stale_breaks],
    }
    for test in report.tests:
        cases = [_junit_case(case.name, case.answer, case.broken_by, case.output, case.seconds) for case in test.cases]
        suites[test.path] = cases or [_junit_case(test.path, test.answer, test.why, test.output)]
    return junit.render(*(junit.suite(f"xlapatch.check.{name}", cases, {}) for name, cases in suites.items() if cases))


def _junit_case(name: str, answer: Answer, why: str | None, output: str, seconds: float = 0) -> JunitCase:
    """Anything that neither passes nor fails is skipped, with its answer first in the text."""
    tag = _TAGS.get(answer, "skipped")
    text = "\n".join(filter(None, (why, output)))
    if tag == "skipped":
        text = f"{answer}: {text}"
    return JunitCase(name, tag, text, seconds)
