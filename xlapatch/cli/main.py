"""The entry point: picks the command, and turns every failure into a message and an exit code.

A command is a module here with `configure(parser)`, `run(args) -> int` and an `EXAMPLE`. Its docstring is its
description in `--help`. Only the chosen command's module is imported, so no command pays for another.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import NoReturn

from xlapatch import __version__
from xlapatch.cli.output import terminal
from xlapatch.errors import Internal, Refused, Unavailable, XlapatchError
from xlapatch.system import remarks, secrets

COMMANDS = {
    "demo": "try xlapatch on a small upstream, with no network",
    "init": "start a manifest",
    "import": "adopt patches from files, commits, quilt or Bazel",
    "lint": "check the manifest and the patch files, with no checkout",
    "apply": "apply the series to an XLA checkout",
    "unapply": "take the series off the checkout",
    "save": "turn your edits of the checkout into a patch",
    "show": "print a patch with context, and a summary",
    "drop": "take patches out of the series",
    "sync": "make the series equal to a branch that you edited with git",
    "send": "make a branch for a pull request to upstream",
    "export": "write the series as full-context patches",
    "status": "tell what upstream did to each patch",
    "rebase": "move the series to a new base",
    "flags": "check flag profiles against XLA's source",
    "check": "compile the patched files and run their pass tests, in minutes",
    "build": "build the patched compiler: in minutes with --quick, or as jaxlib",
    "test": "check that a jaxlib still shards models correctly and cheaply",
    "run": "run a program on the built jaxlib, with a flag profile",
    "nightly": "try the series on today's upstream, and write a report",
    "bisect": "find the upstream commit that broke a build or a test",
    "cache": "show what xlapatch keeps on the disk, or clear it",
    "schema": "print the manifest's JSON Schema, for editors",
    "completion": "print the shell's completion script",
}
INTERRUPTED = 130
_MODULES = {"import": "import_"}
_READ_ONLY = frozenset({"lint", "show", "status", "flags", "check", "test", "run"})
_OUTPUTS = ("--html", "--junit", "--pr-text", "--out", "--dump-sharding")
"""The options, of any command, that name where to write a report."""


class _CommandHelp(argparse.RawDescriptionHelpFormatter):
    """Keeps a command's usage to one line, since its options are listed below under their headings."""

    def add_usage(
        self, usage: str | None, actions: Iterable[argparse.Action], groups: object, prefix: str | None = None
    ) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        super().add_usage(usage, [argparse.Action(["OPTION..."], "", nargs=0), *needed], [], prefix)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(secrets.hide(message))  # It may quote an argument.


def build_parser(words: Sequence[str] = ()) -> argparse.ArgumentParser:
    """Make a parser that knows the options of the command that `words` choose, or else lists every command."""
    parser = _Parser(
        prog="xlapatch",
        description="Keep a series of patches on XLA.",
        epilog="example:\n  xlapatch init --alpa && xlapatch apply --xla ../xla && xlapatch status",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"xlapatch {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    chosen = next((word for word in words if not word.startswith("-")), None)
    is_plain = chosen in COMMANDS and words[0] == chosen  # Then no list of commands will be printed.
    for name, summary in COMMANDS.items():
        if is_plain and name != chosen:
            continue
        command = commands.add_parser(name, help=summary, formatter_class=_CommandHelp, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"xlapatch.cli.{_MODULES.get(name, name)}")
            command.description, command.epilog = module.__doc__, f"example:\n  {module.EXAMPLE}"
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # Paths and subjects need not fit the locale.
    gc.set_threshold(100_000)  # A run makes millions of small objects and few cycles.
    if argv is None:
        argv = sys.argv[1:]
        atexit.register(gc.freeze)  # Otherwise Python searches them all for cycles once more as it exits.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    if "_ARGCOMPLETE" in os.environ:  # The shell is asking for completions. This does not return.
        import argcomplete

        argcomplete.autocomplete(build_parser(os.environ.get("COMP_LINE", "").split()[1:]))
    secrets.learn(argv)
    args = argparse.Namespace(json="--json" in argv)  # Loading the command may already fail.
    try:
        args = _parse(argv)
        args.read_only = args.command in _READ_ONLY or getattr(args, "dry_run", False)
        with remarks.shown_by(terminal.tell):
            code = _run(args)
        sys.stdout.flush()
    except XlapatchError as error:
        return _fail(args, error)
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(args, Unavailable.from_os_error(error))
    except Exception as error:
        if os.environ.get("XLAPATCH_TRACEBACK"):
            raise
        return _fail(args, _unexpected(error))
    return code


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    """Read the command line. A mistyped option is named without its value, which nothing would know for a secret."""
    parser = build_parser(argv)
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        mistyped = [word.partition("=")[0] for word in unknown if word.startswith("-")]
        parser.error(f"unrecognized arguments: {' '.join(mistyped or unknown)}")
    return args


def _run(args: argparse.Namespace) -> int:
    """Run the command. A series that does not carry is reported by its verdicts, whichever command met it."""
    _check_outputs(args)
    try:
        return int(args.run(args))
    except Refused as error:
        from xlapatch.cli import apply, options  # Here, since `--help` needs none of these.
        from xlapatch.series.apply import DoesNotCarry

        if not isinstance(error, DoesNotCarry):
            raise
        apply.show_as(error.application, options.repeated(args), json=args.json, dry_run=error.dry_run)
        return error.exit_code


def _check_outputs(args: argparse.Namespace) -> None:
    given = {f"--{name.replace('_', '-')}": value for name, value in vars(args).items()}
    if outputs := {option: given[option] for option in _OUTPUTS if given.get(option)}:
        from xlapatch.cli import options

        options.check_outputs(args, outputs)


def _unexpected(error: Exception) -> Internal:
    """Log the traceback, and describe `error` in one line. The log omits the arguments, which may hold secrets."""
    import tempfile  # No run that goes well needs these.
    import traceback

    from xlapatch.system.cache import cache_root

    details = f"xlapatch {__version__}, Python {sys.version}\n\n{''.join(traceback.format_exception(error))}"
    where = "Set XLAPATCH_TRACEBACK=1 for the details."
    for folder in (cache_root() / "logs", None):
        with contextlib.suppress(OSError):
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            descriptor, log = tempfile.mkstemp(".log", "xlapatch-error-", folder)
            with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(secrets.hide(details))
            where = f"Please report it with {log}"
            break
    summary = " ".join(secrets.hide(f"{type(error).__name__}: {error}").split())[:200].rstrip(".:")
    return Internal(f"xlapatch failed unexpectedly: {summary}. {where}")


def _fail(args: argparse.Namespace, error: XlapatchError) -> int:
    terminal.show_problems(error.problems, "error")
    if getattr(args, "json", False):
        items = [{key: secrets.hide(text) for key, text in item.items()} for item in error.json_for(error.problems)]
        terminal.print_json({"exit": error.exit_code, "errors": items})
    return error.exit_code
