"""Works out the environment of the user's program.

Much of that keeps JAX's persistent compilation cache from giving it another build's executables, or hiding a dump.
"""

import contextlib
import hashlib
import json
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import Problem, Unavailable
from xlapatch.flags.arguments import VARIABLE, join_flags, split_flags
from xlapatch.system.cache import CacheFolder, hold

NO_BUILD = "unrecorded"
_GUEST = Path(__file__).parent / "guest"
_VERBOSE = "shardy-verbose"
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_TORCH_FOLDER = "XLA_PERSISTENT_CACHE_PATH"
_TORCH_DEBUG = ("XLA_HLO_DEBUG", "XLA_IR_DEBUG")
_OFF = ("", "0", "false")
_PROCESS_COUNTS = ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "JAX_NUM_PROCESSES")
_SHARE = f"Set {_FOLDER} to a folder that all of them share."


@dataclass(frozen=True)
class Profiling:
    mode: str = "off"
    folder: Path = Path("xlapatch-trace")
    seconds: float = 5
    port: int = 9999


@dataclass(frozen=True)
class Launch:
    environment: dict[str, str]
    warnings: list[Problem]


def prepare(
    start: Mapping[str, str],
    python: Path | None,
    fingerprint: str | None,
    cache_variables: Sequence[str],
    profiling: Profiling,
    dump: Path | None,
    plugin: Path | None = None,
) -> Launch:
    """Make the environment from `start`, as the profiles left it. `plugin` is the package of a quick build."""
    environment = {**start, **(_activated(python, start) if python else {})}
    warnings = list(_warnings(start, profiling))
    if dump:
        environment |= dumping(start, dump)
    build = fingerprint or NO_BUILD
    changes = _kept_apart(environment, build, cache_variables)
    if debug := _debug_settings(environment):
        changes |= {"JAX_ENABLE_COMPILATION_CACHE": "false", _TORCH_FOLDER: None}
        message = f"the compilation cache is off, since a hit would hide the effect of {', '.join(debug)}"
        hint = "PyTorch/XLA's initialize_cache() must be left out by hand." if _is_torch(debug) else ""
        warnings.append(Problem(message, hint))
    elif profiling.mode != "off":  # Or a trace would name the source lines of whichever program was compiled first.
        changes["JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY"] = "true"
    own_cache = "" if environment.get(_FOLDER) or debug else changes[_FOLDER]
    if own_cache and (launcher := _several_processes(environment)):
        # Only process 0 writes the cache. If it alone gets a hit, the others wait for its share of the autotuning.
        changes[_FOLDER] = own_cache = None
        warnings.append(Problem(f"the compilation cache is off, since {launcher} tells of several processes", _SHARE))
    elif own_cache:
        _use(Path(own_cache))
    guest = {"build": build, "cache_variables": list(cache_variables), "profiler": profiling.mode}
    guest["own_cache"] = own_cache or ""
    more = {"trace_dir": str(profiling.folder.absolute()), "seconds": profiling.seconds, "port": profiling.port}
    changes["XLAPATCH_GUEST"] = json.dumps(guest | more | {"plugin": str(plugin or "")})
    changes["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_GUEST), environment.get("PYTHONPATH"))))
    return Launch({name: value for name, value in (environment | changes).items() if value is not None}, warnings)


def _several_processes(environment: Mapping[str, str]) -> str | None:
    """Name the launcher's variable that tells of more than one process. The guest finds out about any others."""
    name = next((name for name in _PROCESS_COUNTS if environment.get(name, "").isdecimal()), None)
    return name if name and int(environment[name]) > 1 else None


def _use(cache: Path) -> None:
    """Keep this build's folder of executables while the program runs, and delete those of the oldest builds."""
    with contextlib.suppress(OSError):  # JAX warns of a cache that it cannot write, and goes on.
        cache.mkdir(parents=True, exist_ok=True)
        hold(cache)
        CacheFolder.COMPILATION.evict()


def _is_torch(settings: Sequence[str]) -> bool:
    return any(not name.startswith("--") for name in settings)


def _activated(python: Path, start: Mapping[str, str]) -> dict[str, str]:
    changes = {"PATH": os.pathsep.join((str(python.parent), start.get("PATH", os.defpath)))}
    prefix = python.parent.parent
    return changes | ({"VIRTUAL_ENV": str(prefix)} if (prefix / "pyvenv.cfg").is_file() else {})


def dumping(start: Mapping[str, str], folder: Path) -> dict[str, str]:
    """What turns on Shardy's verbose dump. The flags are written anew, since XLA might not read what is appended."""
    split = split_flags(start.get(VARIABLE, ""))
    passes = "|".join(filter(None, (split.values.get("xla_dump_hlo_pass_re"), _VERBOSE)))
    own = (f"--xla_dump_to={folder.absolute()}", f"--xla_dump_hlo_pass_re={passes}", "--xla_dump_hlo_as_text=true")
    return {VARIABLE: join_flags((*(it.text for it in split.arguments), *own)), "JAX_ENABLE_COMPILATION_CACHE": "false"}


def _warnings(start: Mapping[str, str], profiling: Profiling) -> Iterator[Problem]:
    if dropped := split_flags(start.get(VARIABLE, "")).dropped:
        yield Problem(f"XLA ignores {VARIABLE} from '{dropped[:60]}' on", "`xlapatch flags` tells why.")
    if profiling.mode == "server":
        _require_free(profiling.port)
        message = f"the profiling server will listen on port {profiling.port} of every interface, with no password"
        yield Problem(message, "On a shared network, use --profiler signal, which opens no port.")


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


def _debug_settings(environment: Mapping[str, str]) -> list[str]:
    """List the debugging settings that are on, and whose effect a hit in the cache would skip."""
    flags = split_flags(environment.get(VARIABLE, "")).values
    dumps = [f"--{name}" for name, value in flags.items() if name.startswith("xla_dump_") and value not in _OFF]
    return dumps + [name for name in _TORCH_DEBUG if environment.get(name, "").lower() not in _OFF]


def _kept_apart(environment: Mapping[str, str], build: str, variables: Sequence[str]) -> dict[str, str | None]:
    """Name a cache folder for this build and these variables' values, under the user's own if they set one."""
    values = [(name, environment[name]) for name in sorted(variables) if name in environment]
    name = build + ("-" + hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12] if values else "")
    own = str(CacheFolder.COMPILATION.path)
    folders = {_FOLDER: environment.get(_FOLDER) or own, _TORCH_FOLDER: environment.get(_TORCH_FOLDER)}
    return {variable: f"{folder.rstrip('/')}/{name}" for variable, folder in folders.items() if folder}  # May be a URL.
