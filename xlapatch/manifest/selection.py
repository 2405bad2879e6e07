"""Decides which patches are on, given the manifest, the command line, `requires` and `conflicts`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from xlapatch.errors import BadInput, Problem, did_you_mean
from xlapatch.manifest.schema import Entry, Manifest


@dataclass(frozen=True)
class Selection:
    """What the command line asked for. The default is what the manifest says."""

    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    enable: tuple[str, ...] = ()


def select(manifest: Manifest, selection: Selection) -> frozenset[str]:
    """Return the names of the patches that are on. One that is asked for brings those that it requires."""
    entries = {entry.name: entry for entry in manifest.patches}
    check_names(manifest, (*selection.only, *selection.skip, *selection.enable))
    asked = {*selection.only, *selection.enable}
    problems = [
        Problem(f"{name} is retired", "Delete `retired` from its entry to use it again.")
        for name in sorted(asked)
        if entries[name].retired
    ]
    problems += [
        Problem(f"{name} is both asked for and skipped", "Name it once.") for name in selection.skip if name in asked
    ]
    for entry in reversed(manifest.patches):  # A patch requires only earlier ones.
        if entry.name in asked:
            asked.update(name for name in entry.requires if not entries[name].retired)
    chosen = asked if selection.only else asked | {entry.name for entry in manifest.patches if entry.on}
    chosen -= set(selection.skip)
    BadInput.raise_for([*problems, *_unmet(manifest, chosen)])
    return frozenset(chosen)


def check_names(manifest: Manifest, names: Iterable[str]) -> None:
    known = [entry.name for entry in manifest.patches]
    BadInput.raise_for([_unknown(name, known, "") for name in names if name not in known])


def ordering_problems(manifest: Manifest) -> Iterator[Problem]:
    """Find the `requires` and `conflicts` that name no patch, or one that cannot come first."""
    positions = {entry.name: index for index, entry in enumerate(manifest.patches)}
    for index, entry in enumerate(manifest.patches):
        where = _where(manifest, entry)
        for name in (*entry.requires, *entry.conflicts):
            if name not in positions:
                yield _unknown(name, positions, where)
            elif name == entry.name:
                yield Problem(f"{name} names itself", "Remove it from `requires` or `conflicts`.", where)
            elif name in entry.requires and positions[name] > index:
                yield Problem(f"{entry.name} requires {name}, which comes later", f"Move {name} above it.", where)


def _unmet(manifest: Manifest, chosen: Collection[str]) -> Iterator[Problem]:
    retired = {entry.name for entry in manifest.patches if entry.retired}  # Upstream provides these.
    reported = set()
    for entry in manifest.patches:
        if entry.name not in chosen:
            continue
        for name in entry.requires:
            if name not in chosen and name not in retired:
                hint = f"Turn {name} on, or turn {entry.name} off too."
                yield Problem(f"{entry.name} requires {name}, which is off", hint, _where(manifest, entry))
        for name in entry.conflicts:
            if name in chosen and (name, entry.name) not in reported:
                reported.add((entry.name, name))
                hint = "Turn one of them off, with --skip or `enabled: false`."
                yield Problem(f"{entry.name} conflicts with {name}, and both are on", hint, _where(manifest, entry))


def _unknown(name: str, known: Iterable[str], where: str) -> Problem:
    return Problem(f"no patch is named '{name}'", did_you_mean(name, known, "Use a `name` from the manifest."), where)


def _where(manifest: Manifest, entry: Entry) -> str:
    return f"{manifest.path}:{entry.line}"
