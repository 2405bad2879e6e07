"""Works out the options that a workspace's rc files give to `bazel build`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from xlapatch.bazel.files import Read
from xlapatch.system.text import decode

_COMMANDS = ("always", "common", "build")
"""The lines for these apply to a build. Bazel reads those of a later one after all those of an earlier one."""


class RcFiles:
    """The workspace's `.bazelrc`, the files that `startup_options` name, and those that any of them import."""

    def __init__(self, read: Read, startup_options: Sequence[str] = ()) -> None:
        self._read = read
        self._options: dict[str, list[str]] = defaultdict(list)
        named = (option.removeprefix("--bazelrc=") for option in startup_options if option.startswith("--bazelrc="))
        for path in (".bazelrc", *named):
            self._add(path, ())

    def _add(self, path: str, importers: tuple[str, ...]) -> None:
        text = "" if path in importers else decode(self._read(path) or b"", "replace")
        for line in text.replace("\r\n", "\n").replace("\\\n", "").split("\n"):
            try:
                words = shlex.split(line, comments=True)
            except ValueError:  # Bazel lets a quote run to the end of its line.
                words = line.split()
            match words:
                case ["import" | "try-import", imported]:
                    self._add(imported.removeprefix("%workspace%/"), (*importers, path))
                case [command, *options]:
                    self._options[command] += options

    def defines(self, config: str) -> bool:
        """Tell whether `--config` may name `config`."""
        return any(f"{command}:{config}" in self._options for command in _COMMANDS)

    def build_options(self, given: Sequence[str] = ()) -> list[str]:
        """List the options of a build that is `given` some more, with each `--config` expanded."""
        return list(self._expanded([*self._of(""), *given], ()))

    def _of(self, suffix: str) -> list[str]:
        return [option for command in _COMMANDS for option in self._options.get(command + suffix, ())]

    def _expanded(self, options: Sequence[str], within: tuple[str, ...]) -> Iterator[str]:
        rest = iter(options)
        for option in rest:
            name, has_value, value = option.partition("=")
            if name != "--config":
                yield option
            elif (config := value if has_value else next(rest, "")) not in within:
                yield from self._expanded(self._of(f":{config}"), (*within, config))


def is_on(flag: str, options: Sequence[str], *, default: bool) -> bool:
    """Tell how `options` leave a Boolean flag. The last one that sets it wins."""
    for option in reversed(options):
        name, has_value, value = option.partition("=")
        if name == f"--no{flag}":
            return False
        if name == f"--{flag}":
            return not has_value or value.lower() in ("1", "true", "yes", "t", "y")
    return default
