"""What every form of the status report says, apart from the patches themselves."""

from collections import Counter
from dataclasses import asdict, dataclass

from xlapatch.carry.verdicts import Verdict
from xlapatch.checkout.open import Condition, Holds
from xlapatch.report.terminal import count, print_json, tidy_path
from xlapatch.series.status.report import PatchStatus, Survey
from xlapatch.series.upstream import Upstream

_ROLES = {Verdict.CONFLICT: "Broken by", Verdict.UPSTREAMED: "Taken in"}


@dataclass(frozen=True)
class Status:
    survey: Survey
    checkout: Condition | None
    target: Upstream
    label: str
    """What the user called the upstream revision."""
    repeated: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    """What upstream does to the profiles' flags."""

    @property
    def facts(self) -> list[tuple[str, str]]:
        survey, facts = self.survey, []
        if survey.upstream:
            upstream = [f"{survey.upstream[:10]} {survey.upstream_date}"]
            if not survey.upstream.startswith(self.label):
                upstream.append(self.label)
            if survey.ahead:
                upstream.append(f"{count(survey.ahead, 'commit')} later")
            if survey.behind:
                upstream.append(f"lacks {survey.behind:,} of the base's commits")
            facts += [("Base", f"{survey.base[:10]} {survey.base_date}"), ("Upstream", ", ".join(upstream))]
        if self.checkout:
            facts.append(("Checkout", f"{tidy_path(self.checkout.path)}: {_condition(self.checkout)}"))
        return facts

    @property
    def tally(self) -> str:
        counts = Counter(patch.verdict for patch in self.survey.patches)
        parts = [f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]]
        return f"{count(counts.total(), 'patch')}{': ' if parts else ''}{', '.join(parts)}."

    def next_command(self, *, detailed: bool = False) -> list[str]:
        """Suggest what to run next. With `detailed`, the reader has seen each patch in full already."""
        survey, target = self.survey, self.target
        by_jax = ["--jax-ref", target.jax_ref] if target.jax_ref else []
        if by_jax and target.jax_folder:
            by_jax += ["--jax", str(target.jax_folder)]
        worst = next((it for it in survey.patches if it.verdict.fails), None)
        worst = worst or next((it for it in survey.patches if it.verdict.wants_reading), None)
        stale = self.checkout and (self.checkout.state is Holds.NOT_APPLIED or self.checkout.out_of_date)
        if worst and not detailed:
            words = ["status", worst.name, *(by_jax or (["--upstream", target.revision] if target.revision else []))]
        elif survey.upstream and (survey.needs_attention or (survey.upstream != survey.base and not stale)):
            words = ["rebase", *(by_jax or ["--onto", survey.upstream[:12]])]
            if worst and worst.verdict.wants_reading and len(survey.patches) == 1:
                words += ["--accept", worst.name]
        else:
            words = ["apply"] if stale or not survey.upstream else ["status", "--fetch"]
        return [*words, *self.repeated]


def role_of(patch: PatchStatus) -> str:
    """Label the responsible commit by what it did."""
    if patch.reverted_by and patch.reverted_by == patch.responsible:
        return "Reverted in"
    return _ROLES.get(patch.verdict) or ("Compare with" if patch.taken_by else "Since")


def _condition(condition: Condition) -> str:
    if condition.state is Holds.NOT_APPLIED:
        return "series not applied"
    parts = [f"{count(len(condition.patches), 'patch')} applied"]
    if condition.out_of_date:
        parts.append("out of date")
    if condition.edited:
        more = len(condition.edited) - 3
        parts.append(f"edited since: {', '.join(condition.edited[:3])}" + (f" and {more} more" if more > 0 else ""))
    return ", ".join(parts)


def show_json(status: Status) -> None:
    checkout = asdict(status.checkout) if status.checkout else None
    next_command = ["xlapatch", *status.next_command()]
    print_json({**asdict(status.survey), "checkout": checkout, "flags": status.flags, "next": next_command})
