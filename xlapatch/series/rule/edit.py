"""Does to a rule what a command did to the manifest. What the user changed in the rule by hand stays."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from xlapatch.bazel.checksums import ALGORITHMS, SHA256, checksum_of, digest_in, parse_checksum
from xlapatch.bazel.edit import HASH, is_reordered, merged
from xlapatch.bazel.pins import ADDRESS_KEYS, CHECKSUM_KEYS, have_one_archive
from xlapatch.errors import Problem, Unavailable
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.series.load import writes_in
from xlapatch.series.rule import NEW_CHECKSUM, OLD_CHECKSUM, NewPin, RuleUpdate
from xlapatch.series.rule.compare import (
    compare,
    differ,
    files_on,
    is_run_by,
    new_checksum_hint,
    patch_at,
)
from xlapatch.series.rule.files import BazelRule, open_rule
from xlapatch.series.rule.mentions import Project, lines_of
from xlapatch.system.text import some

_DATE_IN_COMMENT = re.compile(r"#.*?\b(20\d\d[-/.]\d\d?[-/.]\d\d?)\b")


class RuleEdit:
    """Edits a rule in memory, and collects what was done and what is left for the user."""

    def __init__(self, old: Manifest, new: Manifest, coming: Mapping[Path, bytes], pin: NewPin | None) -> None:
        self._old, self._new, self._request = old, new, pin or NewPin()
        self._has_moved = old.xla.base != new.xla.base
        self._wants_pin = bool(pin) or self._has_moved
        self._download = functools.cache(checksum_of)
        absent = {path: b"" for path in files_on(new) if not path.exists()}
        self._rule = open_rule(new, {**absent, **coming})
        self._done: list[str] = []
        self._left: list[Problem] = []
        self._old_pins = [old.xla.base]
        self._old_digests: list[bytes] = []
        self._recorded: dict[Path, bytes] = {}

    def run(self) -> RuleUpdate:
        rule, new = self._rule, self._new
        self._update_list(files_on(self._old), files_on(new))
        if isinstance(rule, BazelRule) and self._wants_pin:
            self._update_pin(rule)
        elif self._has_moved:
            hint = f"Set it to {new.xla.base} wherever the project fetches XLA."
            self._leave("a quilt series holds no pin, so the pin was not moved", hint)
        leftovers = Project(new, rule.files, rule.root).leftovers(self._old, self._old_pins, self._old_digests)
        left = (*self._left, *compare(new, rule), *leftovers)
        return RuleUpdate(writes_in(new, rule.files), tuple(dict.fromkeys(self._done)), left)

    def _leave(self, message: str, hint: str, where: str = "") -> None:
        self._left.append(Problem(message, hint, where or self._rule.where))

    def _record(self, *phrases: str) -> None:
        """Say what was done to each file that has changed since the last call."""
        for path, data in self._rule.files.items():
            if not path.exists():
                self._done.append(f"{os.path.relpath(path)}: made, since a label needs a package")
            elif data != self._recorded.get(path):
                self._done += [f"{os.path.relpath(path)}: {phrase}" for phrase in phrases]
            self._recorded[path] = data

    def _update_list(self, before: Mapping[Path, Entry], after: Mapping[Path, Entry]) -> None:
        rule, listed = self._rule, dict(self._rule.patches)
        run = {path for path in {*before, *after} - {*listed} if is_run_by(rule, path)}
        for path in sorted(run - {*after}):
            self._leave(f"still runs the command of patch_cmds that {before[path].name} was made from", "Delete it.")
        wanted, added = {}, []
        for path in merged(listed, before, (path for path in after if path not in run)):
            if path in listed:
                wanted[path] = listed[path]
            else:
                patch = patch_at(path, rule.coming)
                wanted[path] = after[path].strip_for(patch) if patch else rule.strip
                added.append(after[path].name)
        if not rule.set_patches(wanted):
            hint = "Edit it by hand. A plain list of patches that lie inside the project can be kept up to date."
            self._leave("its list of patches could not be edited", hint)
            return
        phrases = []
        if gone := [before[path].name for path in listed if path not in wanted]:
            phrases.append(f"no longer lists {some(gone)}")
            if rule.opens_with_comment and next(iter(listed)) not in wanted:
                phrases.append(f"keeps the comment that stood above {gone[0]}, as it opens the file")
        if added:
            phrases.append(f"now lists {some(added)}")
        if is_reordered(wanted, listed):
            phrases.append("lists the patches in their new order")
        self._record(*phrases)

    def _update_pin(self, rule: BazelRule) -> None:
        base, old = self._new.xla.base, rule.pin.revision
        if not HASH.fullmatch(old) or not HASH.fullmatch(base):
            if self._has_moved:
                why = f"it follows {old}" if old else "its pin is not written in this project"
                hint = f"Make it fetch {base}, and give it that archive's checksum if it has one."
                self._leave(f"the pin was not moved, as {why}", hint)
            return
        if differ(old, base):
            if not rule.editor.move_pin(base):
                hint = f"Set it to {base} by hand, and its checksum too if it has one."
                self._leave("the pin is not written as one plain text, so it was not moved", hint)
                return
            self._has_moved = True
            self._old_pins.append(old)
            self._record(f"now pins {base[:12]}")
            self._find_dates(rule)
        self._update_checksums(rule)
        if self._has_moved and rule.pin.patch_cmds:
            hint = "Build once to try them. `xlapatch import --run-commands` turns them into patches."
            self._leave("its patch_cmds were not tried on the new pin", hint)

    def _find_dates(self, rule: BazelRule) -> None:
        """Point out a comment beside the new pin that has a date, which is likely the old commit's."""
        hint = "Correct it if it was the old commit's date."
        for path, data in rule.files.items():
            for line in lines_of(path, data):
                if rule.pin.revision in line.text and (date := _DATE_IN_COMMENT.search(line.text)):
                    self._leave(f"the comment beside the pin still says {date[1]}", hint, line.where)

    def _update_checksums(self, rule: BazelRule) -> None:
        """Update each checksum of each rule that fetches the pin. One that is given is for the main rule's archive."""
        calls, checksum = rule.editor.calls(), self._request.checksum
        keys = [list(filter(call.named.get, CHECKSUM_KEYS)) for call in calls]
        if checksum and not keys[0]:
            keys[0] = [key for key in CHECKSUM_KEYS if key in calls[0].named][:1]  # It may be empty so far.
            if not keys[0]:
                self._leave("has no checksum, so the given one was not used", "Add `sha256` or `integrity` to it.")
        for index, call in enumerate(calls):
            given = parse_checksum(checksum) if checksum and have_one_archive(call, calls[0]) else b""
            for key in keys[index]:
                self._update_checksum(rule, index, key, given)

    def _update_checksum(self, rule: BazelRule, index: int, key: str, new: bytes) -> None:
        call = rule.editor.calls()[index]
        where, old = rule.shown(call.where), digest_in("".join(call.texts(key)))
        size = len(old) or SHA256
        algorithm = ALGORITHMS[size]  # It stays.
        stale = OLD_CHECKSUM if self._has_moved else "the checksum was not checked"
        hint = new_checksum_hint(self._new.xla.base).replace("SHA256", algorithm.upper())
        if self._request.fetch and len(new) != size:
            try:
                new = self._download(tuple(call.texts(*ADDRESS_KEYS)), size)
            except Unavailable as error:
                self._left.append(Problem(f"{stale}: {error}", hint, where, error.is_network))
                return
        if not new:
            if self._has_moved:
                self._leave(stale, hint, where)
        elif len(new) != size:
            self._leave(f"{stale}, as the rule has a {algorithm} and the given one is not", hint, where)
        elif rule.editor.set_checksum(index, key, new):
            self._old_digests += {old} - {b"", new}
            self._record(NEW_CHECKSUM)
        else:
            hint = f"Set it by hand. The archive's {algorithm} is {new.hex()}."
            self._leave(f"{stale}, as it is not written as one plain text", hint, where)
