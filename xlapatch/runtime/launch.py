"""Works out the environment of the user's program."""

import json
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import Problem, Unavailable
from xlapatch.flags.arguments import VARIABLE, join_flags, split_flags
from xlapatch.runtime import cache

NO_BUILD = "unrecorded"
_GUEST = Path(__file__).parent / "guest"
_VERBOSE = "shardy-verbose"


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
    """`start` is the environment once the profiles are sourced. `plugin` is the package of a quick build."""
    environment = {**start, **(_activated(python, start) if python else {})}
    warnings = list(_warnings(start, profiling))
    if dump:
        environment |= dumping(start, dump)
    build = fingerprint or NO_BUILD
    changes = cache.kept_apart(environment, build, cache_variables)
    if debug := cache.debug_settings(environment):
        changes |= cache.turned_off()
        message = f"the compilation cache is off, since a hit would hide the effect of {', '.join(debug)}"
        warnings.append(
            Problem(message, "PyTorch/XLA's initialize_cache() must be left out by hand." * _is_torch(debug))
        )
    elif profiling.mode != "off":  # Or a trace would name the source lines of whichever program was compiled first.
        changes["JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY"] = "true"
    guest = {"build": build, "cache_variables": list(cache_variables), "profiler": profiling.mode}
    more = {"trace_dir": str(profiling.folder.absolute()), "seconds": profiling.seconds, "port": profiling.port}
    changes["XLAPATCH_GUEST"] = json.dumps(guest | more | {"plugin": str(plugin or "")})
    changes["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_GUEST), environment.get("PYTHONPATH"))))
    return Launch({name: value for name, value in (environment | changes).items() if value is not None}, warnings)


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
    """JAX's server returns as usual when its port is taken."""
    both = socket.has_dualstack_ipv6()
    try:
        with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if both:
                probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            probe.bind(("", port))
    except OSError as error:
        raise Unavailable(f"port {port} cannot be used: {error.strerror}", "Pass another --port.") from None
