"""Sorts a series' patches by what they ask of a person, the most pressing first, for every form of the report."""

from collections.abc import Sequence
from dataclasses import dataclass

from xlapatch.carry.verdicts import Verdict
from xlapatch.series.status.report import PatchStatus

_LONGEST_UNFOLDED = 20
"""In a series of more patches than this, those that need nobody are folded."""

# By verdict, and by whether there is a suggestion to retire the patch.
_TITLES = {
    (Verdict.CONFLICT, False): "Cannot be carried",
    (Verdict.BLOCKED, False): "Waiting for an earlier patch",
    (Verdict.REVIEW, False): "Carried, but read the result",
    (Verdict.PARTIAL, False): "Partly upstream, so read what is left",
    (Verdict.REVIEW, True): "Probably taken by upstream, so retire or keep",
    (Verdict.UPSTREAMED, False): "Taken by upstream, and ready to retire",
    (Verdict.MERGED, False): "Carried by a three-way merge, which does not mean merged upstream",
    (Verdict.CLEAN, False): "Carried as written",
    (Verdict.OFF, False): "Not in use",
}


@dataclass(frozen=True)
class Group:
    title: str
    verdict: Verdict
    patches: Sequence[PatchStatus]
    """In the series' order."""
    folds: bool

    @property
    def listed(self) -> list[PatchStatus]:
        """The patches that get a row of their own. That upstream reverted a patch is always worth one."""
        return [patch for patch in self.patches if not self.folds or patch.reverted_by]

    @property
    def folded(self) -> list[PatchStatus]:
        return [patch for patch in self.patches if self.folds and not patch.reverted_by]


def grouped(patches: Sequence[PatchStatus], *, may_fold: bool) -> list[Group]:
    folds = may_fold and len(patches) > _LONGEST_UNFOLDED
    groups = []
    for (verdict, retire), title in _TITLES.items():
        members = [patch for patch in patches if patch.verdict is verdict and _is_offered(patch) == retire]
        if members:
            groups.append(Group(title, verdict, members, folds and not verdict.needs_attention))
    return groups


def _is_offered(patch: PatchStatus) -> bool:
    return patch.verdict is Verdict.REVIEW and patch.suggestion is not None
