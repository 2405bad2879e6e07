"""Does to a rule what a command did to the manifest. What the user changed in the rule by hand stays."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from xlapatch.bazel.checksums import ALGORITHMS, checksums_of, digest_in, parse_checksum
from xlapatch.bazel.edit import is_reordered, merged
from xlapatch.bazel.pins import ADDRESS_KEYS, CHECKSUM_KEYS
from xlapatch.bazel.starlark import Call
from xlapatch.errors import Problem, Unavailable
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.repo.remote import ABBREVIATED_HASH
from xlapatch.series.load import writes_in
from xlapatch.series.rule import NEW_CHECKSUM, OLD_CHECKSUM, NewPin, RuleUpdate
from xlapatch.series.rule.compare import (
    compare,
    differ,
    files_on,
    is_run_by,
    new_checksum_hint,
    patch_at,
    strip_of,
)
from xlapatch.series.rule.files import BazelRule, open_rule
from xlapatch.series.rule.mentions import Project
from xlapatch.system.text import decode, some

_DATE_IN_COMMENT = re.compile(r"#.*?\b(20\d\d[-/.]\d\d?[-/.]\d\d?)\b")


def edit_rule(old: Manifest, new: Manifest, coming: Mapping[Path, bytes], pin: NewPin | None) -> RuleUpdate:
    absent = {path: b"" for path in files_on(new) if not path.exists()}
    edit = _Edit(new, absent | {path.resolve(): data for path, data in coming.items()})
    rule, has_moved = edit.rule, old.xla.base != new.xla.base
    edit.update_list(files_on(old), files_on(new))
    if isinstance(rule, BazelRule) and (pin or has_moved):
        edit.update_pin(rule, pin or NewPin(), has_moved=has_moved)
    elif has_moved:
        hint = f"Set it to {new.xla.base} wherever the project fetches XLA."
        edit.leave("a quilt series holds no pin, so the pin was not moved", hint)
    writes = writes_in(new, rule.files)
    edit.left += compare(new, rule, edit.coming)
    edit.left += Project(new, writes, rule.root).leftovers(old, edit.old_pins, edit.old_digests)
    return RuleUpdate(writes, tuple(dict.fromkeys(edit.done)), tuple(edit.left))


class _Edit:
    def __init__(self, manifest: Manifest, coming: Mapping[Path, bytes]) -> None:
        self.coming = coming
        self.rule = open_rule(manifest, coming)
        self.done: list[str] = []
        self.left: list[Problem] = []
        self.old_pins: list[str] = []
        self.old_digests: list[bytes] = []
        self._base = manifest.xla.base
        self._recorded: dict[Path, bytes] = {}
        self._digests: dict[str, dict[int, bytes]] = {}
        """For an archive's address, its digests by their lengths."""

    def leave(self, message: str, hint: str) -> None:
        self.left.append(Problem(message, hint, self.rule.where))

    def _record(self, *phrases: str) -> None:
        """Say what was done to each file that has changed since the last call."""
        for path, data in self.rule.files.items():
            if not path.exists() and path not in self._recorded:
                self.done.append(f"{os.path.relpath(path)}: made, since a label needs a package")
            elif data != self._recorded.get(path):
                self.done += [f"{os.path.relpath(path)}: {phrase}" for phrase in phrases]
        self._recorded = dict(self.rule.files)

    def update_list(self, before: Mapping[Path, Entry], after: Mapping[Path, Entry]) -> None:
        rule, listed = self.rule, dict(self.rule.patches)
        run = {path for path in {*before, *after} - {*listed} if is_run_by(rule, path, self.coming)}
        for path in sorted(run - {*after}):
            self.leave(f"still runs the command of patch_cmds that {before[path].name} was made from", "Delete it.")
        wanted, added = {}, []
        for path in merged(listed, before, (path for path in after if path not in run)):
            if path in listed:
                wanted[path] = listed[path]
            else:
                wanted[path] = strip_of(after[path], patch_at(path, self.coming))
                added.append(after[path].name)
        below_comment = rule.below_opening_comment
        if not rule.set_patches(wanted):
            hint = "Edit it by hand. A plain list of patches that lie inside the project can be kept up to date."
            self.leave("its list of patches could not be edited", hint)
            return
        phrases = []
        if gone := [before[path].name for path in listed if path not in wanted]:
            phrases.append(f"no longer lists {some(gone)}")
        if below_comment and below_comment not in wanted:
            phrases.append(f"keeps the comment that stood above {before[below_comment].name}, as it opens the file")
        if added:
            phrases.append(f"now lists {some(added)}")
        if is_reordered(wanted, listed):
            phrases.append("lists the patches in their new order")
        self._record(*phrases)

    def update_pin(self, rule: BazelRule, request: NewPin, *, has_moved: bool) -> None:
        editor, base, old = rule.editor, self._base, rule.editor.pin.revision
        if not ABBREVIATED_HASH.fullmatch(old) or not ABBREVIATED_HASH.fullmatch(base):
            if has_moved:
                why = f"it follows {old}" if old else "its pin is not written in this project"
                hint = f"Make it fetch {base}, and give it that archive's checksum if it has one."
                self.leave(f"the pin was not moved, as {why}", hint)
            return
        if differ(old, base):
            if not editor.move_pin(base):
                hint = f"Set it to {base} by hand, and its checksum too if it has one."
                self.leave("the pin is not written as one plain text, so it was not moved", hint)
                return
            has_moved = True
            self.old_pins.append(old)
            self._record(f"now pins {base[:12]}")
            self._find_dates(rule)
        self._update_checksums(rule, request, has_moved=has_moved)
        if has_moved and editor.pin.patch_cmds:
            hint = "Build once to try them. `xlapatch import --run-commands` turns them into patches."
            self.leave("its patch_cmds were not tried on the new pin", hint)

    def _find_dates(self, rule: BazelRule) -> None:
        """Point out a comment beside the new pin that has a date, which is likely the old commit's."""
        for path, data in rule.files.items():
            for number, line in enumerate(decode(data, "replace").splitlines(), 1):
                if rule.editor.pin.revision in line and (date := _DATE_IN_COMMENT.search(line)):
                    message = f"the comment beside the pin still says {date[1]}"
                    hint = "Correct it if it was the old commit's date."
                    self.left.append(Problem(message, hint, f"{os.path.relpath(path)}:{number}"))

    def _update_checksums(self, rule: BazelRule, request: NewPin, *, has_moved: bool) -> None:
        """Update each checksum of each rule that fetches the pin. One that is given is for the main rule's archive."""
        calls = rule.editor.calls()
        keys = [list(filter(call.named.get, CHECKSUM_KEYS)) for call in calls]
        if request.checksum:
            given = parse_checksum(request.checksum)
            self._digests = {address: {len(given): given} for address in _addresses_of(calls[0])}
            keys[0] = keys[0] or [key for key in CHECKSUM_KEYS if key in calls[0].named][:1]  # It may be empty so far.
            if not keys[0]:
                self.leave("has no checksum, so the given one was not used", "Add `sha256` or `integrity` to the rule.")
        stale = OLD_CHECKSUM if has_moved else "the checksum was not checked"
        for index, call in enumerate(calls):
            for key in keys[index]:
                where, old = rule.shown(call.where), digest_in("".join(call.texts(key)))
                size = len(old) or min(ALGORITHMS)  # The algorithm stays.
                try:
                    digests = self._digests_of(call, size, may_fetch=request.fetch)
                except Unavailable as error:
                    self.left.append(
                        Problem(f"{stale}: {error}", new_checksum_hint(self._base), where, error.problems[0].network)
                    )
                    continue
                if size in digests and rule.editor.set_checksum(index, key, digests[size]):
                    self.old_digests += {old} - {b"", digests[size]}
                    self._record(NEW_CHECKSUM)
                elif digests or has_moved:
                    self.left.append(self._why_stale(stale, size, digests, where))

    def _digests_of(self, call: Call, size: int, *, may_fetch: bool) -> dict[int, bytes]:
        """Return what is known of a rule's archive. Download it if allowed, unless the digest of this size is known."""
        addresses = _addresses_of(call)
        digests = next(filter(None, map(self._digests.get, addresses)), {})
        if may_fetch and size not in digests:
            digests = checksums_of(call.texts(*ADDRESS_KEYS))
            self._digests |= dict.fromkeys(addresses, digests)
        return digests

    def _why_stale(self, stale: str, size: int, digests: Mapping[int, bytes], where: str) -> Problem:
        algorithm = ALGORITHMS[size]
        hint = new_checksum_hint(self._base).replace("SHA256", algorithm.upper())
        if size in digests:
            hint = f"Set it by hand. The archive's {algorithm} is {digests[size].hex()}."
            return Problem(f"{stale}, as it is not written as one plain text", hint, where)
        if digests:
            return Problem(f"{stale}, as the rule has a {algorithm} and the given one is not", hint, where)
        return Problem(stale, hint, where)


def _addresses_of(call: Call) -> Collection[str]:
    """List the addresses of a rule's archive. If none can be read, the rule's place stands for it."""
    return call.texts(*ADDRESS_KEYS) or [call.where]
