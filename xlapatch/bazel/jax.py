"""Reads how a revision of JAX builds: the options of its rc files, its rule for XLA, and the commit that this pins.

From 0.7.0 until August 2026, JAX had a rule for WORKSPACE builds and another in MODULE.bazel. They may differ in their
commit and in their patches, so only the one that Bazel would use counts.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from xlapatch.bazel.pins import read_pin
from xlapatch.bazel.starlark import BazelWorkspace, Read
from xlapatch.system.text import decode
from xlapatch.system.trees import Tree

MODULE = "MODULE.bazel"
WORKSPACE_RULE = "third_party/xla/workspace.bzl"
CONFIGURATION = ".jax_configure.bazelrc"
"""JAX's build.py writes its options to this file before each build."""
REVISION = "third_party/xla/revision.bzl"
_COMMANDS = ("always", "common", "build")
"""The lines for these apply to a build. Bazel reads those of a later one after all those of an earlier one."""


class RcFiles:
    """The workspace's `.bazelrc`, the files that `startup_options` name, and those that any of them import.

    What an earlier run of build.py left is not read.
    """

    def __init__(self, read: Read, startup_options: Sequence[str] = ()) -> None:
        self._read = read
        self._options: dict[str, list[str]] = defaultdict(list)
        named = (option.removeprefix("--bazelrc=") for option in startup_options if option.startswith("--bazelrc="))
        for path in (".bazelrc", *named):
            self._add(path, ())

    def _add(self, path: str, importers: tuple[str, ...]) -> None:
        text = "" if path in (*importers, CONFIGURATION) else decode(self._read(path) or b"", "replace")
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
            name, _, value = option.partition("=")
            if name != "--config":
                yield option
            elif (config := value or next(rest, "")) not in within:
                yield from self._expanded(self._of(f":{config}"), (*within, config))


def rule_file(read: Read, options: Sequence[str] = (), startup_options: Sequence[str] = ()) -> str:
    """Name the file whose rule fetches XLA when Bazel is given these options."""
    if read(MODULE) is None:
        return WORKSPACE_RULE
    if read("WORKSPACE") is None and read("WORKSPACE.bazel") is None:
        return MODULE
    # With Bzlmod, a module hides a repository of the same name.
    has_module = any(call.named.get("name") == "xla" for call in BazelWorkspace(read).source(MODULE).calls)
    if has_module and _uses_bzlmod(RcFiles(read, startup_options).build_options(options)):
        return MODULE
    return WORKSPACE_RULE


def _uses_bzlmod(options: Sequence[str]) -> bool:
    """Tell how `options` leave Bzlmod, which is on by default from Bazel 7. The last one that sets it wins."""
    for option in reversed(options):
        name, has_value, value = option.partition("=")
        if name == "--noenable_bzlmod":
            return False
        if name == "--enable_bzlmod":
            return not has_value or value.lower() in ("1", "true", "yes", "t", "y")
    return True


def pinned_commit(jax: Tree) -> str | None:
    """Read the XLA commit that JAX builds with. For a WORKSPACE only its variable is read, so any rule will do."""
    read = tree_reader(jax)
    if rule_file(read) == MODULE:
        return read_pin(MODULE, read).revision
    for path in (REVISION, WORKSPACE_RULE):
        commit = BazelWorkspace(read).source(path).names.get("XLA_COMMIT")
        if isinstance(commit, str) and re.fullmatch("[0-9a-f]{40}", commit):
            return commit
    return None


def tree_reader(tree: Tree) -> Read:
    return lambda path: file.data if (file := tree.get(path)) else None
