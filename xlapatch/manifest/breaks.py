"""Holds test results to `patches[].breaks`, the patterns of the tests that a patch is meant to break.

One list has the patterns of XLA's tests, like `DotMergerTest.*`, and those of the suite's cases, like `mlp-*`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from xlapatch.manifest.schema import Manifest


@dataclass(frozen=True)
class Breaks:
    patterns: tuple[tuple[str, str], ...] = ()
    """Each pattern, after the name of its patch."""

    @classmethod
    def of(cls, manifest: Manifest, applied: Collection[str], *, for_xla: bool) -> "Breaks":
        """Collect the patterns of the `applied` patches: those for XLA's own tests, or else those for the suite."""
        entries = [entry for entry in manifest.patches if entry.name in applied]
        pairs = [(entry.name, pattern) for entry in entries for pattern in entry.breaks]
        return cls(tuple(pair for pair in pairs if _is_for_xla(pair[1]) == for_xla))

    def patch_for(self, test: str) -> str | None:
        """Name the first patch that is meant to break this test."""
        return next((patch for patch, pattern in self.patterns if _matches(test, pattern)), None)

    def stale(self, failed: Mapping[str, bool], *, ran_all: bool) -> list[str]:
        """Say which patterns break nothing. `failed` tells of each test that ran, and was not skipped, if it failed.

        Unless `ran_all`, a pattern that matches none of them may be for a test that was left out, and is let be.
        """
        lines = []
        for patch, pattern in self.patterns:
            outcomes = [has_failed for test, has_failed in failed.items() if _matches(test, pattern)]
            if outcomes and not any(outcomes):
                lines.append(f"{patch} is meant to break {pattern}, but every such test that ran passed.")
            elif ran_all and not outcomes:
                lines.append(f"{patch} is meant to break {pattern}, but no such test ran.")
        return lines


def _matches(test: str, pattern: str) -> bool:
    """A test's own name always matches it, even with the brackets that pytest puts round parameters."""
    return test == pattern or fnmatchcase(test, pattern)


def _is_for_xla(pattern: str) -> bool:
    """XLA's tests have capitals in their names. The suite's have none, but for the user's, which name their file."""
    is_pytest = ".py" in pattern or "::" in pattern
    return pattern != pattern.lower() and not is_pytest
