"""What `check` found."""

from collections import Counter
from dataclasses import asdict

from xlapatch.builds.check.check import CheckReport
from xlapatch.builds.check.files import FileAnswer, FileResult
from xlapatch.builds.check.passes import PassAnswer
from xlapatch.cli.output import terminal
from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import count, print_json, quote, say, tidy_path
from xlapatch.errors import Problem

_REMEDY = "Pass --include with a folder that has the missing header, or use a compile_commands.json."


def show(report: CheckReport) -> None:
    _show_source(report)
    if report.files:
        names = [it.path.rpartition("/")[2] for it in report.files]
        names = names if len(set(names)) == len(names) else [it.path for it in report.files]
        rows = [Row(name, it.answer, _remarks(it)) for name, it in zip(names, report.files, strict=True)]
        table(rows, Row("File", "Answer"))
        print()
    if report.pass_tests:
        table([Row(it.patch, it.answer, [it.why]) for it in report.pass_tests], Row("Pass test", "Answer"))
        print()
    for file in report.files:
        if file.error and not file.missing:
            say(_heading(file), style="bold")
            quote(file.error)
    for test in report.pass_tests:
        if test.output and not test.missing and not any(test.output == file.error for file in report.files):
            say(f"The pass test of {test.patch}:", style="bold")
            quote(test.output)
    for it in report.warnings:
        message = f"{it.patch} includes {it.include}, which {it.target} has no dependency for"
        terminal.show_problems([Problem(message, f"Add {it.wanted} to its deps.", it.path)], "warning")
    missing = [it.missing for results in (report.files, report.pass_tests) for it in results if it.missing]
    if report.library and report.library.lacking:
        terminal.show_problems(report.library.lacking, "warning")
    elif missing:
        say(_REMEDY)
    say(_summary(report), style="bold")


def _show_source(report: CheckReport) -> None:
    if report.database:
        say(f"The flags are from {tidy_path(report.database)}.")
    if library := report.library:
        match = library.match
        same = f"{match.compared - len(match.differing):,} of its {match.compared:,}"
        say(f"{library.wheel.name}: {same} XLA headers match.")
    if report.database or library:
        print()


def _remarks(file: FileResult) -> list[str]:
    if file.answer is FileAnswer.FAILS:
        return [f"{file.patch or ', '.join(file.patches)}: {file.why}"]
    return [file.why or (f"as part of {file.compiled}" if file.compiled != file.path else ", ".join(file.patches))]


def _heading(file: FileResult) -> str:
    if file.answer is FileAnswer.UNCHECKED:
        return f"{file.path} cannot be checked here:"
    if file.patch:
        return f"The patch {file.patch} wrote {file.where}:"
    return f"No patch wrote {file.where}, but {file.compiled} compiles without the series:"


def _summary(report: CheckReport) -> str:
    files, tests = (Counter(it.answer.value for it in results) for results in (report.files, report.pass_tests))
    parts = [f"{files[FileAnswer.COMPILES]} of {count(len(report.files), 'file')} compiled"]
    if tests:
        parts.append(f"{tests[PassAnswer.PASSES]} of {count(len(report.pass_tests), 'pass test')} passed")
    others = f" {count(len(report.other_files), 'other file')}: deleted, or not C++." if report.other_files else ""
    return ", and ".join(parts) + "." + others


def show_json(report: CheckReport) -> None:
    library = report.library
    print_json(
        {
            "path": str(report.root),
            "exit": report.exit_code,
            "summary": _summary(report),
            "compile_commands": str(report.database) if report.database else None,
            "wheel": {"name": library.wheel.name, **asdict(library.match)} if library else None,
            "cached": not report.ran,
            "files": [asdict(file) for file in report.files],
            "pass_tests": [asdict(test) for test in report.pass_tests],
            "warnings": [asdict(warning) for warning in report.warnings],
            "other_files": list(report.other_files),
        }
    )
