"""Puts what `status` found into words and groups, for every form of the report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlapatch.carry.revisions import CommitInfo
from xlapatch.carry.verdicts import Method, Verdict
from xlapatch.checkout.open import Condition, Holds
from xlapatch.cli.output.terminal import count, tidy_path
from xlapatch.diffs.model import Leniency
from xlapatch.errors import Problem
from xlapatch.series.status import PatchStatus, Survey
from xlapatch.series.upstream import Upstream
from xlapatch.system.text import some

_ROLES = {Verdict.CONFLICT: "Broken by", Verdict.UPSTREAMED: "Taken in"}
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


class Group(NamedTuple):
    """The patches that ask the same of a person, in the series' order."""

    title: str
    verdict: Verdict
    patches: list[PatchStatus]
    listed: list[PatchStatus]
    """Those that get a row of their own."""
    folded: list[PatchStatus]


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
    repeated: list[str]
    """The options that a suggested command needs in order to mean the same series."""
    flags: Sequence[str]
    """What upstream does to the profiles' flags."""
    verdicts: frozenset[Verdict]
    """Those that the user asked to see. With none, every patch is shown, and those that need nobody may be folded."""
    rebase: RebaseUnderWay | None
    rule_warnings: Sequence[Problem]

    @property
    def shown(self) -> list[PatchStatus]:
        """The patches that pass the filter, in the series' order."""
        return [patch for patch in self.survey.patches if not self.verdicts or patch.verdict in self.verdicts]

    @property
    def groups(self) -> list[Group]:
        """Sort the patches by what they ask of a person, the most pressing first."""
        may_fold = not self.verdicts and len(self.shown) > _LONGEST_UNFOLDED
        groups = {kind: Group(title, kind[0], [], [], []) for kind, title in _TITLES.items()}
        for patch in self.shown:
            group = groups[patch.verdict, patch.verdict is Verdict.REVIEW and bool(patch.suggestion)]
            group.patches.append(patch)
            if may_fold and not patch.verdict.needs_attention and not patch.reverted_by:
                group.folded.append(patch)
            else:
                group.listed.append(patch)
        return [group for group in groups.values() if group.patches]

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
        parts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
        return f"{count(counts.total(), 'patch')}: {parts}".removesuffix(": ") + "."

    def next_command(self, *, detailed: bool = False) -> list[str]:
        """Suggest what to run next. With `detailed`, the reader has seen each patch in full already."""
        return self._next_words(detailed) + self.repeated

    def _next_words(self, detailed: bool) -> list[str]:
        if self.rebase:
            return ["rebase", "--show" if self.rebase.onto else "--abort"]
        survey = self.survey
        pressing = (patch for patch in self.shown if patch.verdict.fails or patch.verdict.wants_reading)
        worst = min(pressing, key=lambda patch: patch.verdict.wants_reading, default=None)
        if worst and not detailed:
            return ["status", worst.name, *self._target_options("--upstream", self.target.revision)]
        needs_applying = self.checkout and _needs_applying(self.checkout)
        if not survey.upstream or (needs_applying and not survey.needs_attention):
            return ["apply"]
        if survey.upstream == survey.base and not survey.needs_attention:
            return ["status", "--fetch"]
        words = ["rebase", *self._target_options("--onto", survey.upstream[:12])]
        if worst and worst.verdict.wants_reading and len(survey.patches) == 1:
            words += "--retire" if worst.suggestion else "--accept", worst.name
        return words

    def _target_options(self, option: str, revision: str | None) -> list[str]:
        """Name the revision again: by its JAX release if the user did, and otherwise with `option`."""
        given: dict[str, object] = {option: revision}
        if self.target.jax_ref:
            given = {"--jax-ref": self.target.jax_ref, "--jax": self.target.jax_folder}
        return [word for name, value in given.items() if value for word in (name, str(value))]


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


class FileFinding(NamedTuple):
    path: str
    verdict: Verdict | None
    notes: list[str]


def remarks_on(patch: PatchStatus) -> list[str]:
    """Sum a patch up in a line or two."""
    remarks = [patch.summary] if patch.summary else []
    if patch.suggestion or patch.verdict is Verdict.BLOCKED:
        return remarks
    names = list(dict.fromkeys(stale.name for stale in patch.stale_names))
    if names and not (len(names) == 1 and names[0] in patch.summary):
        remarks.append(f"{count(len(names), 'stale name')}: {some(names)}")
    if doubtful := _other_files_to_read(patch):
        remarks.append(f"{count(len(doubtful), 'other file')} to read")
    changes = [event for event in patch.timeline if any(what.startswith("changed") for what in event.what)]
    if changes and patch.verdict.safe:
        remarks.append(f"{count(len(changes), 'commit')} changed code that it edits")
    return remarks


def fields_of(patch: PatchStatus) -> dict[str, list[str | CommitInfo]]:
    """Give all that is said of the patch as a whole, and not of one file, under its labels."""
    findings = [note.text for note in patch.notes if not note.path]
    if all(note.text != patch.summary for note in patch.notes):
        findings.insert(0, patch.summary)
    if doubtful := _other_files_to_read(patch):
        findings.append(f"apart from the conflicts, read the result in {some(doubtful)}")
    fields: dict[str, Sequence[str | CommitInfo | None]] = {
        "Reason": [patch.reason],
        "Caveat": [patch.caveat],
        "Alternative": [patch.alternative],
        "Finding": findings,
    }
    if patch.verdict is Verdict.MERGED:
        fields["Meaning"] = ["A three-way merge carries it. That does not mean merged upstream."]
    fields["Forgiven"] = [leniency for leniency in patch.leniencies if leniency != Leniency.OFFSET]
    is_taken = patch.reverted_by or patch.verdict is Verdict.UPSTREAMED
    fields["Taken in" if is_taken else "Compare with"] = [patch.taken_by]
    fields["Reverted in"] = [patch.reverted_by]
    if patch.responsible and patch.commit not in (info and info.commit for info in (patch.taken_by, patch.reverted_by)):
        fields[_ROLES.get(patch.verdict, "Since")] = [patch.responsible]
    fields |= {"Evidence": patch.evidence, "Suggestion": [_suggestion_for(patch)]}
    return {label: list(filter(None, values)) for label, values in fields.items()}


def title_of_diff(patch: PatchStatus) -> str:
    return "What is left if the suggestion is accepted" if patch.suggestion else "As it would be carried"


def _other_files_to_read(patch: PatchStatus) -> list[str]:
    if patch.verdict is not Verdict.CONFLICT:
        return []
    return [path for path, verdict in patch.file_verdicts.items() if verdict.wants_reading]


def _suggestion_for(patch: PatchStatus) -> str | None:
    if not patch.suggestion:
        return None
    text = "Retire it if upstream's version will do. Otherwise it can be kept with `rebase --keep`"
    if patch.conflicts:
        text += ", and then has to be corrected, since it conflicts"
    if patch.leftover:
        text += f". Upstream has nothing like its edits in {some(patch.leftover)}, so `--accept-review` keeps those"
    return f"{text}."


def files_of(patch: PatchStatus) -> list[FileFinding]:
    """List each file with its own verdict and its notes. Stale names are listed apart."""
    notes: dict[str, list[str]] = {path: [] for path in patch.file_verdicts or patch.files}
    for note in patch.notes:
        if note.path and note.method is not Method.STALE_NAME:
            notes.setdefault(note.path, []).append(note.text)
    return [FileFinding(path, patch.file_verdicts.get(path), texts) for path, texts in sorted(notes.items())]


def stale_names_of(patch: PatchStatus) -> dict[str, list[str]]:
    """Say what became of each stale name, file by file."""
    found = defaultdict(list)
    for note in patch.notes:
        if note.method is Method.STALE_NAME:
            found[note.path].append(note.text)
    return found
