"""The manifest's `check` section: where `xlapatch check` finds XLA's dependencies."""

from dataclasses import dataclass

from xlapatch.manifest.fields import Fields


@dataclass(frozen=True)
class CheckSection:
    wheel: str | None = None


def read_check(top: Fields) -> CheckSection:
    fields = top.child("check", ("wheel",))
    return CheckSection(fields.text("wheel")) if fields else CheckSection()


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
