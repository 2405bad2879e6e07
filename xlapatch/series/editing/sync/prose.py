"""Carries a commit's message and author into the words above a patch's diff."""

from dataclasses import replace

from xlapatch.checkout.branch import message_of
from xlapatch.diffs.mail import Origin, origin_of, quoted, write_mail
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.unwrap import unwrap
from xlapatch.diffs.write import write_diff
from xlapatch.manifest.schema import Entry
from xlapatch.repo.commits import OWN_ADDRESS
from xlapatch.series.rewrite import plain_prose
from xlapatch.system.trees import Change


def new_patch(origin: Origin, change: Change, context: int, source: str) -> Patch:
    return parse_patch(_prose(origin) + write_diff(change, context=context), source)


def reworded(entry: Entry, patch: Patch, origin: Origin, change: Change) -> Patch:
    """Return `patch` itself if `origin` says what it does, or else the patch under the new message."""
    if _words(message_of(entry, patch)) == _words(origin):
        return patch
    # The commit that a patch was imported from stays on record, since `status` and `import` know it by that.
    prose, old = _prose(replace(origin, commit=origin_of(patch).commit)), patch.parts[0].prose
    text = unwrap(patch.raw, patch.source, set())  # The file may be compressed, or in UTF-16.
    if len(patch.parts) == 1 and text.startswith(old):
        return parse_patch(prose + text.removeprefix(old), patch.source)
    diff = write_diff(change, context=patch.context, strip=1 if entry.strip is None else entry.strip)
    return parse_patch(prose + diff, patch.source)


def _prose(origin: Origin) -> bytes:
    """Write a mail's header. A commit that xlapatch stood in as the author of gets plain prose."""
    if origin.address != OWN_ADDRESS:
        return write_mail(origin)
    return plain_prose(origin.subject, origin.body)


def _words(origin: Origin) -> tuple[list[str], list[list[bytes]]]:
    """Reduce a message and its author to what survives a trip through git and a patch file."""
    lines = quoted(f"{origin.subject}\n{origin.body}".encode(errors="replace")).splitlines()
    is_own = origin.address in ("", OWN_ADDRESS)
    author = [] if is_own else [*(origin.author or origin.address).split(), origin.address]
    return author, [line.split() for line in lines if line.strip()]
