"""Does to a rule what a command did to the manifest. What the user changed in the rule by hand stays."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from xlapatch.bazel.checksums import checksum_of, parse_checksum
from xlapatch.bazel.files import Call
from xlapatch.bazel.pins import CHECKSUM_KEYS, addresses_of
from xlapatch.errors import Problem, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.repo.remote import ABBREVIATED_HASH
from xlapatch.series.load import writes_in
from xlapatch.series.rule import NEW_CHECKSUM, OLD_CHECKSUM, NewPin, RuleUpdate
from xlapatch.series.rule.compare import compare, differ, files_of, is_run_by, patch_at, strip_of
from xlapatch.series.rule.files import BazelRule, Listed, open_rule
from xlapatch.system.text import decode

_DATE_IN_COMMENT = re.compile(r"#.*?\b(20\d\d[-/.]\d\d?[-/.]\d\d?)\b")


def edit_rule(old: Manifest, new: Manifest, coming: Mapping[Path, bytes], pin: NewPin | None) -> RuleUpdate:
    edit = _Edit(old, new, coming)
    edit.update_list()
    if isinstance(edit.rule, BazelRule) and (pin or old.xla.base != new.xla.base):
        edit.update_pin(edit.rule, pin or NewPin())
    elif old.xla.base != new.xla.base:
        hint = f"Set it to {new.xla.base} wherever the project fetches XLA."
        edit.left.append(Problem("a quilt series holds no pin, so the pin was not moved", hint, edit.rule.where))
    left = (*edit.left, *compare(new, edit.rule, edit.coming))
    return RuleUpdate(writes_in(new, edit.rule.files), tuple(edit.done), left)


class _Edit:
    def __init__(self, old: Manifest, new: Manifest, coming: Mapping[Path, bytes]) -> None:
        self._old, self._new = old, new
        absent = {path: b"" for path, entry in files_of(new).items() if entry.on and not path.exists()}
        self.coming = absent | {path.resolve(): data for path, data in coming.items()}
        self.rule = open_rule(new, self.coming)
        self.done: list[str] = []
        self.left: list[Problem] = []

    def update_list(self) -> None:
        rule, where = self.rule, self.rule.where.rpartition(":")[0] or self.rule.where
        before, after = ({path: it for path, it in files_of(each).items() if it.on} for each in (self._old, self._new))
        listed = {it.path: it for it in rule.patches}
        run = {path for path in before | after if path not in listed and is_run_by(rule, path, self.coming)}
        paths = _merged(list(listed), list(before), [path for path in after if path not in run])
        wanted = [
            listed.get(path) or Listed(path, strip_of(after[path], patch_at(path, self.coming))) for path in paths
        ]
        for path in sorted(run - after.keys()):
            message = f"still runs the command of patch_cmds that {before[path].name} was made from"
            self.left.append(Problem(message, "Delete that command.", rule.where))
        if not rule.set_patches(wanted):
            hint = "Edit it by hand. A plain list of patches that lie inside the project can be kept up to date."
            self.left.append(Problem("its list of patches could not be edited", hint, rule.where))
            return
        gone = [before[path].name for path in listed if path not in paths]
        added = [after[path].name for path in paths if path not in listed]
        for phrase, names in (("no longer lists", gone), ("now lists", added)):
            if names:
                self.done.append(f"{where}: {phrase} {', '.join(names) if len(names) < 4 else f'{len(names)} patches'}")
        if [path for path in paths if path in listed] != [path for path in listed if path in paths]:
            self.done.append(f"{where}: lists the patches in their new order")
        made = (path for path in rule.files if not path.exists())
        self.done += [f"{os.path.relpath(path)}: made, since a label needs a package" for path in made]

    def update_pin(self, rule: BazelRule, request: NewPin) -> None:
        editor, base = rule.editor, self._new.xla.base
        old, has_moved = editor.pin.revision, self._old.xla.base != base
        if not ABBREVIATED_HASH.fullmatch(old) or not ABBREVIATED_HASH.fullmatch(base):
            if has_moved:
                why = f"it follows {old}" if old else "its pin is not written in this project"
                hint = f"Make it fetch {base}, and give it that archive's checksum if it has one."
                self.left.append(Problem(f"the pin was not moved, as {why}", hint, rule.where))
            return
        if differ(old, base):
            before = dict(editor.files)
            if not editor.move_pin(base):
                hint = f"Set it to {base} by hand, and its checksum too if it has one."
                self.left.append(
                    Problem("the pin is not written as one plain text, so it was not moved", hint, rule.where)
                )
                return
            has_moved = True
            self._record(rule, before, f"now pins {base[:12]}")
            self._find_leftovers(rule, old)
            for other in editor.other_pins():
                message = f"pins XLA too, at {other.revision[:12]}, which was not the old pin and so was not moved"
                self.left.append(Problem(message, f"Set it to {base} if it should follow.", rule.shown(other.where)))
        self._update_checksums(rule, request, has_moved=has_moved)
        if has_moved and editor.pin.patch_cmds:
            hint = "Build once to try them. `xlapatch import --run-commands` turns them into patches."
            self.left.append(Problem("its patch_cmds were not tried on the new pin", hint, rule.where))

    def _update_checksums(self, rule: BazelRule, request: NewPin, *, has_moved: bool) -> None:
        """Update the checksum of each rule that has one. One that is given is for the main rule's archive."""
        calls, known = rule.editor.calls(), dict[str, bytes]()
        if request.checksum:
            known = dict.fromkeys(addresses_of(calls[0]) or [""], parse_checksum(request.checksum))
            if not any(key in calls[0].named for key in CHECKSUM_KEYS):
                hint = "Add `sha256` or `integrity` to the rule if you want one."
                self.left.append(Problem("has no checksum, so the given one was not used", hint, rule.where))
        again = f"Run `xlapatch rebase --onto {self._new.xla.base[:12]}` with --fetch, or with --checksum SHA256."
        for index, call in enumerate(calls):
            if not _has_checksum(call, or_empty=bool(request.checksum) and not index):
                continue
            addresses, where = addresses_of(call), rule.shown(call.where)
            digest = next((known[it] for it in addresses or [""] if it in known), None)
            stale = OLD_CHECKSUM if has_moved else "the checksum was not checked"
            try:
                digest = digest or (checksum_of(addresses) if request.fetch else None)
            except Unavailable as error:
                self.left.append(Problem(f"{stale}: {error}", again, where, error.problems[0].network))
                continue
            before = dict(rule.editor.files)
            if digest and rule.editor.set_checksum(index, digest):
                known |= dict.fromkeys(addresses, digest)
                self._record(rule, before, NEW_CHECKSUM)
            elif digest:
                hint = f"Set it by hand. The archive's SHA-256 is {digest.hex()}."
                self.left.append(Problem(f"{stale}, as it is not written as one plain text", hint, where))
            elif has_moved:
                self.left.append(Problem(stale, again, where))

    def _record(self, rule: BazelRule, before: Mapping[str, bytes], phrase: str) -> None:
        changed = (name for name, data in rule.editor.files.items() if data != before.get(name))
        self.done += [f"{rule.shown(name)}: {phrase}" for name in changed]

    def _find_leftovers(self, rule: BazelRule, old: str) -> None:
        """Point out where the edited files still speak of the old pin: by its hash, or by a date beside the new one."""
        for name, data in rule.editor.files.items():
            for number, line in enumerate(decode(data, "replace").splitlines(), 1):
                where = f"{rule.shown(name)}:{number}"
                if old in line:
                    hint = "The rule does not use it there. Change it if it should follow the pin."
                    self.left.append(Problem("still mentions the old pin", hint, where))
                elif rule.editor.pin.revision in line and (date := _DATE_IN_COMMENT.search(line)):
                    hint = "Comments are never changed. Correct it if it was the old commit's date."
                    self.left.append(Problem(f"the comment beside the pin still says {date[1]}", hint, where))


def _has_checksum(call: Call, *, or_empty: bool) -> bool:
    return any(key in call.named and (or_empty or call.named[key]) for key in CHECKSUM_KEYS)


def _merged(listed: Sequence[Path], before: Sequence[Path], after: Sequence[Path]) -> list[Path]:
    """Make to `listed` the removals, moves and additions that turn `before` into `after`."""
    result = [path for path in listed if path in after or path not in before]
    if [path for path in before if path in after] != [path for path in after if path in before]:
        in_order = (path for path in after if path in listed)
        result = [next(in_order) if path in after else path for path in result]
    for index, path in enumerate(after):
        if path not in before and path not in result:
            later = next((other for other in after[index + 1 :] if other in result), None)
            result.insert(result.index(later) if later else len(result), path)
    return result
