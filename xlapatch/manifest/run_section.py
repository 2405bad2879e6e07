"""The manifest's `run` section: the defaults of `xlapatch run`."""

from dataclasses import dataclass

from xlapatch.manifest.fields import Fields

PROFILERS = ("off", "trace", "signal", "server")


@dataclass(frozen=True)
class RunSection:
    profiler: str = "off"
    cache_variables: tuple[str, ...] = ()


def read_run(top: Fields) -> RunSection:
    fields = top.child("run", ("profiler", "cache_variables"))
    if not fields:
        return RunSection()
    return RunSection(fields.choice("profiler", PROFILERS) or "off", fields.texts("cache_variables"))
