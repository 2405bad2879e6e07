"""Takes up the stops of a session of version 1, which recorded only what each file was made from."""

import hashlib
from dataclasses import replace

from xlapatch.rebase.scratch import Scratch
from xlapatch.rebase.session import Session, StoredFile, without
from xlapatch.rebase.stop import Stop
from xlapatch.series.load import Series


def adopt(stop: Stop, session: Session, series: Series, scratch: Scratch) -> Session:
    """Record the files that version 1 handed out for a patch as if they were those of `stop`.

    If an earlier patch has changed one of them since, the patch is handed out anew and the old files are set aside.
    """
    name, made_from = stop.name, session.opened[stop.name]
    session = replace(session, opened={other: files for other, files in session.opened.items() if other != name})
    if any((file.oid if (file := stop.below.get(path)) else None) != oid for path, oid in made_from.items()):
        return replace(session, confirmed=without(session.confirmed, name))
    if session.series != _digest_of(series):  # The patch itself may be another by now, so the user must look again.
        session = replace(session, confirmed=without(session.confirmed, name))
    preimages = {path: stop.preimage(path) for path in made_from}
    scratch.store([*preimages.values(), *stop.below.writes.values()])
    handout = replace(
        stop.handout(),
        preimages={path: StoredFile.of(file) for path, file in preimages.items()},
        extra=tuple(path for path in preimages if path not in stop.preimages),
    )
    return replace(session, handouts=session.handouts | {name: handout})


def _digest_of(series: Series) -> str:
    contents = (series.manifest.raw, *(patch.raw for patch in series.patches.values()))
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()
