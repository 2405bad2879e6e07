"""Adds what one command asks for to the choices that a rebase's session holds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from xlapatch.errors import BadInput
from xlapatch.manifest.selection import check_names
from xlapatch.rebase.fixups import Fixups
from xlapatch.rebase.session import Session, plus, without
from xlapatch.series.load import Series

NOT_STOPPED = ("the rebase has not stopped at a patch", "To stop at one, use `xlapatch rebase --edit NAME`.")


@dataclass(frozen=True)
class Choices:
    skip: bool = False
    back: bool = False
    accept_all: bool = False
    accept: tuple[str, ...] = ()
    edit: tuple[str, ...] = ()
    redo: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    retire: tuple[str, ...] = ()
    squash: tuple[str, ...] = ()
    drop: tuple[str, ...] | None = None
    """With no names, the patch that the rebase stopped at."""

    def made_in(self, session: Session, series: Series, fixups: Callable[[], Fixups]) -> Session:
        """Return the session with these choices. A later choice for a patch replaces an earlier one."""
        if (self.skip or self.drop == ()) and not session.stopped_at:
            raise BadInput(*NOT_STOPPED)
        stop = (session.stopped_at,) if session.stopped_at else ()
        skip, drop = stop if self.skip else (), stop if self.drop == () else self.drop or ()
        edit = plus(self.edit, *self.redo, *([_previous_stop(session, series)] if self.back else []))
        wanted, unwanted = plus(edit, *self.keep), (*skip, *drop, *self.retire, *self.squash)
        check_names(series.manifest, (*self.accept, *wanted, *(self.drop or ()), *self.retire, *self.squash))
        for name, times in Counter((*wanted, *unwanted)).items():
            if times > 1:
                raise BadInput(f"two options say different things about {name}", "Name it in one of them.")
        for name in (name for name in edit if name not in series.patches):
            hint = "Delete `retired` from its entry, or correct what `xlapatch lint` reports."
            raise BadInput(f"{name} is retired, or its file cannot be read", hint)

        named = (*wanted, *unwanted)
        session = replace(
            session,
            accept_all=session.accept_all or self.accept_all,
            accepted=plus(session.accepted, *self.accept),
            to_edit=plus(without(session.to_edit, *unwanted), *edit),
            to_redo=plus(without(session.to_redo, *unwanted), *self.redo),
            kept=plus(without(session.kept, *unwanted), *wanted),
            skipped=plus(without(session.skipped, *named), *skip),
            dropped=plus(without(session.dropped, *named), *drop),
            retired=plus(without(session.retired, *named), *self.retire),
            squashed={name: into for name, into in session.squashed.items() if name not in named},
        )
        return _squashing(self.squash, session, series, fixups()) if self.squash else session

    def settles(self, name: str) -> bool:
        """Tell whether these choices say something else about a patch than that its files are to be taken."""
        return name in (*self.edit, *self.redo, *self.retire, *self.squash, *(self.drop or ()))


def _previous_stop(session: Session, series: Series) -> str:
    names = [entry.name for entry in series.manifest.patches]
    earlier = names[: names.index(session.stopped_at)] if session.stopped_at in names else names
    stops = [name for name in earlier if name in session.handouts or name in session.opened]
    if not stops:
        raise BadInput("the rebase has no earlier stop", "To stop at any patch, use `xlapatch rebase --edit NAME`.")
    return stops[-1]


def _squashing(names: tuple[str, ...], session: Session, series: Series, fixups: Fixups) -> Session:
    squashed = {name: into for name, into in session.squashed.items() if fixups.squash(name, into)}
    for name in (entry.name for entry in series.manifest.patches if entry.name in names):
        fixup = fixups.as_fixup(name, session.stopped_at)
        if not fixup or not fixups.squash(name, fixup.target):
            hint = "Name the later patch of the two. To squash any others, use `apply --commit`, git and `sync`."
            raise BadInput(f"{name} is not a revert or fix-up that can be moved into an earlier patch", hint)
        squashed[name] = fixup.target
    return replace(session, squashed=squashed)
