"""Starts the user's program on a build, so that its exit status and its signals pass through.

Much of its environment keeps JAX's compilation cache from giving it another build's executables, or hiding a dump.
"""

import contextlib
import hashlib
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from xlapatch.errors import Problem, Unavailable
from xlapatch.flags import VARIABLE, join_flags, split_flags
from xlapatch.system.cache import CacheFolder, hold

_GUEST = Path(__file__).parent / "guest"
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_TORCH_FOLDER = "XLA_PERSISTENT_CACHE_PATH"
_TORCH_DEBUG = ("XLA_HLO_DEBUG", "XLA_IR_DEBUG")
_OFF = ("", "0", "false")
_PROCESS_COUNTS = ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "JAX_NUM_PROCESSES")
_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


@dataclass
class Guest:
    """What `guest/sitecustomize.py` is told to do inside the program. It travels as JSON."""

    cache_variables: Sequence[str] = ()
    profiler: str = "off"
    trace_dir: str = ""
    seconds: float = 0
    port: int = 0
    build: str = "unrecorded"
    """The build's fingerprint."""
    plugin: str = ""
    """For a quick build, the package that loads it."""


def prepare(start: Mapping[str, str], guest: Guest, warn: Callable[[Problem], None]) -> dict[str, str]:
    """Make the program's environment from `start`, which is as the profiles left it."""
    environment = dict(start)
    if guest.profiler == "server":
        _require_free(guest.port)
        message = f"the profiling server will listen on port {guest.port} of every interface, with no password"
        warn(Problem(message, "On a shared network, use --profiler signal, which opens no port."))
    own_cache = _choose_cache(environment, guest, warn)
    environment["XLAPATCH_GUEST"] = json.dumps({**asdict(guest), "own_cache": own_cache})
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_GUEST), start.get("PYTHONPATH"))))
    return environment


def activated(start: Mapping[str, str], python: Path) -> dict[str, str]:
    """Return the variables that put `python` first, as activating its environment would."""
    changes = {"PATH": os.pathsep.join((str(python.parent), start.get("PATH", os.defpath)))}
    prefix = python.parent.parent
    if (prefix / "pyvenv.cfg").is_file():
        changes["VIRTUAL_ENV"] = str(prefix)
    return changes


def dumping(start: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return the variables that turn on Shardy's verbose dump."""
    split = split_flags(start.get(VARIABLE, ""))
    passes = "|".join(filter(None, (split.values.get("xla_dump_hlo_pass_re"), "shardy-verbose")))
    flags = [argument.text for argument in split.arguments]  # Written anew, since XLA might not read what is appended.
    flags += [f"--xla_dump_to={folder.absolute()}", f"--xla_dump_hlo_pass_re={passes}", "--xla_dump_hlo_as_text=true"]
    return {VARIABLE: join_flags(flags), "JAX_ENABLE_COMPILATION_CACHE": "false"}


def _choose_cache(environment: dict[str, str], guest: Guest, warn: Callable[[Problem], None]) -> str:
    """Give this build a cache of its own in `environment`. Return the folder if it is xlapatch's, and in use."""
    name = guest.build
    if values := sorted(item for item in environment.items() if item[0] in guest.cache_variables):
        name += "-" + hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
    for variable in (_FOLDER, _TORCH_FOLDER):
        if folder := environment.pop(variable, ""):  # It may be a URL.
            environment[variable] = f"{folder.rstrip('/')}/{name}"
    if problem := _hidden_by_a_hit(environment):
        warn(problem)
        environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        environment.pop(_TORCH_FOLDER, None)
        return ""
    if guest.profiler != "off":  # Or a trace would name the source lines of whichever program was compiled first.
        environment["JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY"] = "true"
    if _FOLDER in environment:
        return ""
    if launcher := _several_processes(environment):
        # Only process 0 writes the cache. If it alone gets a hit, the others wait for its share of the autotuning.
        message = f"the compilation cache is off, since {launcher} tells of several processes"
        warn(Problem(message, f"Set {_FOLDER} to a folder that all of them share."))
        return ""
    cache = CacheFolder.COMPILATION.path / name
    with contextlib.suppress(OSError):  # JAX warns of a cache that it cannot write, and goes on.
        cache.mkdir(parents=True, exist_ok=True)
        hold(cache)
        CacheFolder.COMPILATION.evict()
    environment[_FOLDER] = str(cache)
    return str(cache)


def _hidden_by_a_hit(environment: Mapping[str, str]) -> Problem | None:
    """Name the debugging settings that are on, and whose effect a hit in the cache would skip."""
    flags = split_flags(environment.get(VARIABLE, "")).values
    settings = [f"--{name}" for name, value in flags.items() if name.startswith("xla_dump_") and value not in _OFF]
    hint = ""
    for name in _TORCH_DEBUG:
        if environment.get(name, "").lower() not in _OFF:
            settings.append(name)
            hint = "PyTorch/XLA's initialize_cache() must be left out by hand."
    if not settings:
        return None
    return Problem(f"the compilation cache is off, since a hit would hide the effect of {', '.join(settings)}", hint)


def _several_processes(environment: Mapping[str, str]) -> str:
    """Name the launcher's variable that tells of more than one process. The guest finds out about any others."""
    counts = [name for name in _PROCESS_COUNTS if environment.get(name, "").isdecimal()]
    if counts and int(environment[counts[0]]) > 1:
        return counts[0]
    return ""


def _require_free(port: int) -> None:
    """Raise if the port is taken, since JAX's server would return as usual."""
    both = socket.has_dualstack_ipv6()
    try:
        with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if both:
                probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            probe.bind(("", port))
    except OSError as error:
        raise Unavailable(f"port {port} cannot be used: {error.strerror}", "Pass another --port.") from None


def _locate(name: str, environment: Mapping[str, str]) -> str:
    if found := shutil.which(name, path=environment.get("PATH")):
        return found
    raise Unavailable(f"cannot run {name}", "Give a program that is executable, or on the PATH: python train.py.")


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with the program."""
    sys.stdout.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(_locate(command[0], environment), list(command), environment)


def wait_for(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run the program, and return its exit status, which is negative for a signal."""
    executable = _locate(command[0], environment)
    early: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def forward(number: int, frame: object) -> None:
        if not child:
            early.append(number)
        elif number not in _FROM_THE_KEYBOARD or not _is_in_foreground():  # Otherwise the terminal has sent it one too.
            child.send_signal(number)

    # Before the program starts, or a signal could end this process and leave it running. One that is ignored stays so.
    heard = (number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN)
    earlier = {number: signal.signal(number, forward) for number in heard}
    try:
        child = subprocess.Popen(command, executable=executable, env=environment, close_fds=False)
        for number in early:
            child.send_signal(number)
        return child.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def end_as(status: int) -> int:
    """Return the status to exit with. If a signal killed the program, the same one now kills this process."""
    if status >= 0:
        return status
    number = -status
    sys.stdout.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The program's core file is the one that matters.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number
