"""The manifest's `check` section: where `xlapatch check` finds XLA's dependencies."""

from dataclasses import dataclass

from xlapatch.manifest.fields import Fields


@dataclass(frozen=True)
class CheckSection:
    wheel: str | None = None


def read_check(top: Fields) -> CheckSection:
    fields = top.child("check", ("wheel",))
    return CheckSection(fields.text("wheel")) if fields else CheckSection()
