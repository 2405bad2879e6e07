"""Starts git in a way that the user's set-up cannot change.

Results come only from plumbing commands with explicit flags. The user's configuration is still read, because
credentials, proxies and `safe.directory` live there, but hooks and automatic maintenance are off, and inherited
variables that would point git at another repository, index or identity are dropped.

Commands that use the network go through GitPython's command layer. Local plumbing is started directly, because loading
GitPython takes longer than all the git that `apply` runs.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading
import weakref
from functools import cache
from pathlib import Path
from typing import Any

from xlapatch.errors import Unavailable
from xlapatch.system.text import decode

_MINIMUM_VERSION = (2, 34)
_KEPT = re.compile(
    r"GIT_(SSH.*|SSL_.*|HTTP_.*|PROXY_.*|ASKPASS|TERMINAL_PROMPT|EXEC_PATH|ALLOW_PROTOCOL|CONFIG_(?!PARAMETERS).+)"
)
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.warnAmbiguousRefs=false",
    # By default git maps all of XLA's 450 MB pack, and keeps it resident.
    "core.packedGitWindowSize=1m",
    "core.packedGitLimit=24m",
    "core.deltaBaseCacheLimit=32m",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.ext.allow=never",
    "submodule.recurse=false",
)
# A partial clone fetches a missing object as soon as it is asked for. Older gits know only the second way to stop it.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_ALWAYS = {"GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "C", "LC_ALL": "C"}  # Errors are told apart by their English words.
_NETWORK_FAILED = re.compile(
    rb"unable to access '\w+://|unable to connect|Could not read from remote repository|promisor remote|RPC failed"
    rb"|early EOF|remote end hung up|unexpected disconnect|Could not resolve host|Connection (reset|refused|timed out)"
)
_NOT_THE_NETWORK = re.compile(
    rb"couldn't find remote ref|not our ref|[Rr]epository not found|returned error: 40[134]|Permission denied \("
    rb"|could not read (Username|Password)|Authentication failed|terminal prompts disabled|Host key verification failed"
    rb"|HTTP 40[134]|certificate|No space left on device|Disk quota exceeded|File too large|Read-only file system"
)


class GitFailed(Unavailable):
    """git exited with an error. `reason` is what it said, and `network` is whether that means the network failed."""

    def __init__(self, command: str, stderr: bytes) -> None:
        lines = [line.strip() for line in decode(stderr, "replace").splitlines() if line.strip()]
        reasons = [line for line in lines if line.startswith(("fatal:", "error:"))] or lines[-1:]
        self.reason = re.sub(r"://[^/\s]+@", "://", " ".join(reasons[:2]))  # A URL may hold a password.
        self.network = bool(_NETWORK_FAILED.search(stderr)) and not _NOT_THE_NETWORK.search(stderr)
        hint = "Fix what git reports, then run the command again."
        super().__init__(f"git {command} failed: {self.reason}", hint, network=self.network)


@cache
def _program() -> str:
    """Find git, where GitPython would, and check that it is new enough."""
    hint = "Install git 2.34 or newer."
    program = shutil.which(os.environ.get("GIT_PYTHON_GIT_EXECUTABLE", "git"))
    found = None
    if program:
        found = re.search(rb"(\d+)\.(\d+)", subprocess.run([program, "version"], capture_output=True).stdout)
    if not program or not found:
        raise Unavailable("git is not installed, or not on PATH", hint)
    if (int(found[1]), int(found[2])) < _MINIMUM_VERSION:
        raise Unavailable(f"git {found[0].decode()} is too old", hint)
    return program


class Process:
    """A running git, which is ended when this is dropped. `owner` is whatever would end it sooner if it were."""

    def __init__(self, popen: "subprocess.Popen[bytes]", owner: object = None) -> None:
        assert popen.stdin and popen.stdout and popen.stderr
        self.popen, self._owner = popen, owner
        self.stdin, self.stdout, self.stderr = popen.stdin, popen.stdout, popen.stderr
        weakref.finalize(self, _end, popen, os.getpid())


def _end(popen: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:  # A forked worker must leave its parent's git alone.
        with contextlib.suppress(OSError), popen:
            popen.terminate()


class Git:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.variables = dict(_ALWAYS)
        self.settings: tuple[str, ...] = _SETTINGS

    @property
    def is_bare(self) -> bool:
        return os.path.isfile(self.folder / "HEAD") and os.path.isdir(self.folder / "objects")

    def start(self, *args: str, online: bool = False, settings: tuple[str, ...] = ()) -> Process:
        # git 3.0 refuses a bare repository that it merely finds, but this one was named. `--git-dir` would say so too,
        # but it also turns off the check of who owns the folder.
        if self.is_bare:
            settings += ("safe.bareRepository=all",)
        command = [_program(), "-C", str(self.folder), "--no-replace-objects", "--literal-pathspecs"]
        command += [*(word for setting in self.settings + settings for word in ("-c", setting)), *args]
        dropped = [name for name in os.environ if name.startswith("GIT_") and not _KEPT.fullmatch(name)]
        if online:
            import git

            # GitPython can add variables to the environment but not remove them, so env(1) does that.
            words = ["env", *(word for name in dropped for word in ("-u", name))]
            words += [f"{name}={value}" for name, value in self.variables.items()]
            runner: Any = git.Git()
            handle = runner.execute([*words, *command], as_process=True, istream=subprocess.PIPE)
            return Process(handle.proc, handle)
        environment = {name: value for name, value in os.environ.items() if name not in dropped}
        environment |= _OFFLINE | self.variables
        pipe = subprocess.PIPE
        return Process(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment))

    def run(self, *args: str, stdin: bytes = b"", online: bool = False, settings: tuple[str, ...] = ()) -> bytes:
        process = self.start(*args, online=online, settings=settings)
        stdout, stderr = process.popen.communicate(stdin)
        if process.popen.returncode:
            raise GitFailed(args[0], stderr)
        return stdout

    def entries(self, *args: str, settings: tuple[str, ...] = ()) -> list[str]:
        """Run a command that has `-z` among its `args`, and return the entries that it prints."""
        return os.fsdecode(self.run(*args, settings=settings)).split("\0")[:-1]

    def path(self, name: str) -> Path:
        """Return where the repository keeps a file such as `index` or `objects`."""
        listing = self.run("rev-parse", "--path-format=absolute", "--git-path", name)
        return Path(os.fsdecode(listing).removesuffix("\n"))

    def ask(self, *args: str) -> str | None:
        """Return what git prints, or None when it answers no."""
        try:
            return os.fsdecode(self.run(*args)).removesuffix("\n")
        except GitFailed:
            return None

    def run_with_progress(self, *args: str, settings: tuple[str, ...] = ()) -> None:
        """Run a command that uses the network, and pass its progress on to standard error."""
        process = self.start(*args, online=True, settings=settings)
        process.stdin.close()
        threading.Thread(target=process.stdout.read, daemon=True).start()
        stderr = unfinished = b""
        while chunk := os.read(process.stderr.fileno(), 65536):
            stderr += chunk
            *lines, unfinished = re.split(rb"(?<=[\r\n])", unfinished + chunk)
            for line in lines:  # In a log, only the last state of each meter is of use.
                if (line.endswith(b"\n") or sys.stderr.isatty()) and not line.startswith((b"fatal:", b"error:")):
                    print(decode(line, "replace"), end="", file=sys.stderr, flush=True)
        if process.popen.wait():
            raise GitFailed(args[0], stderr)
