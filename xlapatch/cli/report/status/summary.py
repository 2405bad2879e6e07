"""What every form of the status report says, apart from the patches themselves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from xlapatch.carry.verdicts import Verdict
from xlapatch.checkout.open import Condition, Holds
from xlapatch.cli.output.tables import some
from xlapatch.cli.output.terminal import count, print_json, tidy_path
from xlapatch.cli.report.status.groups import Group, grouped
from xlapatch.errors import BadInput, Problem
from xlapatch.series.status.report import PatchStatus, Survey
from xlapatch.series.upstream import Upstream
from xlapatch.system.store import plain


@dataclass(frozen=True)
class RebaseUnderWay:
    onto: str | None
    """None if its record is damaged."""
    stopped_at: str | None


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
    verdicts: frozenset[Verdict] = frozenset()
    """Those that the user asked to see. With none, every patch is shown, and those that need nobody may be folded."""
    rebase: RebaseUnderWay | None = None
    rule_warnings: Sequence[Problem] = ()

    @property
    def shown(self) -> list[PatchStatus]:
        """The patches that pass the filter, in the series' order."""
        return [patch for patch in self.survey.patches if not self.verdicts or patch.verdict in self.verdicts]

    @property
    def groups(self) -> list[Group]:
        return grouped(self.shown, may_fold=not self.verdicts)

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
        if self.rebase:
            facts.append(("Rebase", _rebase(self.rebase)))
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
        worst = next((it for it in self.shown if it.verdict.fails), None)
        worst = worst or next((it for it in self.shown if it.verdict.wants_reading), None)
        stale = self.checkout and _needs_applying(self.checkout)
        if self.rebase:
            words = ["rebase", "--show" if self.rebase.onto else "--abort"]
        elif worst and not detailed:
            words = ["status", worst.name, *(by_jax or (["--upstream", target.revision] if target.revision else []))]
        elif survey.upstream and (survey.needs_attention or (survey.upstream != survey.base and not stale)):
            words = ["rebase", *(by_jax or ["--onto", survey.upstream[:12]])]
            if worst and worst.verdict.wants_reading and len(survey.patches) == 1:
                words += ["--retire" if worst.suggestion else "--accept", worst.name]
        else:
            words = ["apply"] if stale or not survey.upstream else ["status", "--fetch"]
        return [*words, *self.repeated]


def _needs_applying(condition: Condition) -> bool:
    return condition.state in (Holds.NOT_APPLIED, Holds.INTERRUPTED) or condition.out_of_date or bool(condition.missing)


def _condition(condition: Condition) -> str:
    if condition.state is Holds.INTERRUPTED:
        return "a command was interrupted; `xlapatch apply` or `xlapatch unapply` clears that up"
    if condition.state is Holds.NOT_APPLIED:
        return "series not applied"
    if condition.missing:
        parts = [f"series only partly applied, missing from {some(condition.missing)}"]
    else:
        parts = [f"{count(len(condition.patches), 'patch')} applied"]
    if condition.committed:
        parts.append("committed")
    if condition.out_of_date:
        parts.append("out of date")
    if edited := [path for path in condition.edited if path not in condition.missing]:
        parts.append(f"edited since: {some(edited)}")
    return ", ".join(parts)


def _rebase(rebase: RebaseUnderWay) -> str:
    if not rebase.onto:
        return "under way, but its record is damaged"
    stop = f", stopped at {rebase.stopped_at}" if rebase.stopped_at else ""
    return f"under way onto {rebase.onto[:10]}{stop}. This report is of the series as it was before."


def show_json(status: Status) -> None:
    print_json(
        {
            **plain(replace(status.survey, patches=tuple(status.shown))),
            "checkout": asdict(status.checkout) if status.checkout else None,
            "rebase": asdict(status.rebase) if status.rebase else None,
            "rule_warnings": BadInput.json_for(status.rule_warnings),
            "flags": status.flags,
            "next": ["xlapatch", *status.next_command()],
        }
    )
