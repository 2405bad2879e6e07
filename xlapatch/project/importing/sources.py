"""Tells what kind of source `import` was given, and reads the ones that are files.

A source is a patch or an mbox, a download, a folder of patches, a patch to JAX, a quilt series, a Bazel rule, a commit
to backport or revert, a range of commits, a fork's branch, a pull request, or another manifest.
"""

import io
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.bazel.edit import strip_argument
from xlapatch.bazel.pins import NoRule, is_bazel_file
from xlapatch.bazel.starlark import ROOT_MARKS, Unknown
from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.diffs.read import parse_patch, read_patch, split_messages
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.manifest.load import PATCH_SUFFIXES, has_git_prefixes, load_manifest, read_patches
from xlapatch.manifest.schema import Entry, Xla
from xlapatch.manifest.selection import Selection, select
from xlapatch.project.importing.commits import Commits
from xlapatch.project.importing.incoming import Incoming, Source, described
from xlapatch.project.jax_patch import relative_to_jax, unwrap
from xlapatch.repo import remote, worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.entries import name_from_subject
from xlapatch.series.load import Request
from xlapatch.series.rewrite import refit
from xlapatch.series.rule.files import BazelRule, QuiltRule, Rule, is_series_file
from xlapatch.system import limits
from xlapatch.system.download import download
from xlapatch.system.secrets import public

_PAGE = re.compile(
    r"(?P<project>https?://.+)/(?:pull/(?P<pull>\d+)(?:/files|/commits)?|commit/(?P<commit>[0-9a-f]{40}))/?"
)
_NUMBER = re.compile(r"#\d+|\d{1,6}")  # Seven digits could be a commit.
_FILE_NAME = re.compile(r"^\.{0,2}/|\.(patch|diff|mbox|eml)(\.\w{2,4})?$|\.(bzl|bazel)$|(^|/)(series|WORKSPACE)$")
_LISTS = ("series", "patches/series", "series.mbox", *ROOT_MARKS[:3])


@dataclass(frozen=True)
class Reader:
    request: Request
    xla: Xla
    """Its base is empty while there is no manifest."""
    remote: str | None
    """A fork to fetch a commit from."""
    has_base: bool
    """Whether the base is known without the source."""

    def read(self, text: str, *, revert: bool) -> Source:
        """Tell what kind of source this is, and read it."""
        is_url = text.startswith(("http://", "https://"))
        page = _PAGE.fullmatch(public(text))
        if page and worktree.is_repository(self.request.xla) and remote.same_project(page["project"], self.xla.url):
            text, is_url = page["commit"] or f"#{page['pull']}", False
        path, is_number = Path(text), _NUMBER.fullmatch(text)
        if revert and (is_url or is_number or text == "-" or path.is_file() or ".." in text):
            raise BadInput("--revert takes one commit", "Give the hash of the upstream commit to undo.")
        if is_url:
            return self._download(text, page)
        if text == "-":
            return self._patch(parse_patch(sys.stdin.buffer.read(limits.PATCH_BYTES + 1), "standard input"), None)
        if not revert and _names_files(text):
            return self._folder(path) if path.is_dir() else self._file(path)
        if _FILE_NAME.search(text):
            raise BadInput(f"{text} does not exist", "Give a patch, an mbox, a quilt series or a Bazel file.")
        return self._commits(text, revert=revert)

    def files(self, paths: Sequence[Path], what: str) -> Source:
        """Read several patch files as one source, in their order."""
        sources = []
        for path in dict.fromkeys(paths):
            if not path.is_file() or is_bazel_file(path.name) or is_series_file(path.name):
                raise BadInput("is not a patch file", "Import it by itself. Only patch files go together.", str(path))
            sources.append(self._file(path))
        patches = [incoming for source in sources for incoming in source.patches]
        notes = list(dict.fromkeys(note for source in sources for note in source.notes))
        return Source(what, patches, next((source.base for source in sources if source.base), None), notes=notes)

    def _commits(self, text: str, *, revert: bool) -> Source:
        folder = self.request.xla
        if not worktree.is_repository(folder):
            hint = "If it is a file, check its path. For a commit, a branch or a pull request, pass --xla with a clone."
            raise Unavailable(f"{text} is not a file, and there is no clone of XLA at {folder}", hint)
        commits = Commits(Repo(folder, may_fetch=self.request.fetch), self.xla, self.remote)
        if _NUMBER.fullmatch(text):
            return commits.pull_request(text.lstrip("#"))
        return commits.read(text, revert=revert)

    def _download(self, url: str, page: re.Match[str] | None) -> Source:
        """Download a patch. GitHub serves a page of a commit or a pull request as an mbox, which stays one patch."""
        if not page:
            return self._patch(_downloaded(url), public(url).rstrip("/").rpartition("/")[2])
        link = f"{page['project']}/pull/{page['pull']}" if page["pull"] else page[0].rstrip("/")
        patch = _downloaded(f"{link}.patch")
        if outer := relative_to_jax(patch):
            return unwrap(outer, has_base=self.has_base)
        name = name_from_subject(origin_of(patch).subject)
        return Source(link, [replace(described(split_messages(patch)[0], None), patch=patch, name=name, upstream=link)])

    def _folder(self, folder: Path) -> Source:
        """Read the list of patches that a folder has, or else its patch files in the order of their names."""
        problems: list[Problem] = []
        for path in filter(Path.is_file, map(folder.joinpath, _LISTS)):
            try:
                return self._file(path)
            except BadInput as error:
                if path.name not in ROOT_MARKS:  # A project that is moving to Bzlmod has two, and XLA in one.
                    raise
                problems += error.problems
        NoRule.raise_for(problems)
        if paths := _patches_in(folder):
            return self.files(paths, f"the folder {folder}")
        below = [str(path) for depth in ("*/", "*/*/") for name in _LISTS for path in sorted(folder.glob(depth + name))]
        hint = f"Name the file to import, such as {below[0]}." if below else "Name the file to import."
        raise NoRule(f"has no patch files, and none of {', '.join(_LISTS)}", hint, str(folder))

    def _file(self, path: Path) -> Source:
        if path.name == ".gitmodules":
            raise NoRule(
                "gives only a new manifest's base, if XLA is a submodule", "Import your patch files.", str(path)
            )
        if is_bazel_file(path.name):
            return self._bazel(path)
        if is_series_file(path.name):
            source = _listed(f"the quilt series {path}", path, QuiltRule(path, {}), "Delete `-p0` from its line.")
            return source if source.patches else replace(source, notes=[f"{path} names no patch."])
        patch = read_patch(path, str(path))
        source = self._patch(patch, path.name)
        if path.is_file() and [incoming.patch.raw for incoming in source.patches] == [patch.raw]:
            return replace(source, patches=[replace(source.patches[0], listed_at=path)])
        return source

    def _patch(self, patch: Patch, file_name: str | None) -> Source:
        """Read a patch file as a source. An mbox gives a patch for each mail."""
        if outer := relative_to_jax(patch):
            return unwrap(outer, has_base=self.has_base)
        messages = split_messages(patch)
        if len(messages) > 1:
            file_name = None
        return Source(patch.source, [described(message, file_name) for message in messages])

    def _bazel(self, path: Path) -> Source:
        """Read the rule that fetches XLA. One whose pin cannot be read will do if the base is known otherwise."""
        rule = BazelRule(Path(os.path.abspath(path)), {})
        pin, call = rule.editor.pin, rule.editor.pin.call
        if not pin.revision and not self.has_base:
            hint = "Give the commit as --base; or as --jax-ref, if the rule takes it from JAX."
            raise BadInput(f"cannot tell which commit this {call.function} fetches", hint, rule.where)
        source = _listed(f"the {call.function} at {pin.where}", path, rule, f"Add `{strip_argument(call, 1)}` to it.")
        notes, commands = [f"Not imported: the edits that {name} makes." for name in pin.other_edits], []
        for command in pin.patch_cmds:
            if isinstance(command, Unknown):
                notes.append(f"Not imported: any patch_cmds in `{command.text}`, which only Bazel can work out.")
            else:
                commands.append(str(command))
        return replace(source, base=pin.revision or None, url=pin.url, notes=notes + source.notes, commands=commands)


def _names_files(text: str) -> bool:
    """Tell whether `text` is a file or a folder. A folder with nothing to import may share its name with a branch."""
    path = Path(text)
    if not path.is_dir():
        return path.exists()
    return "/" in text or text == "." or any((path / name).is_file() for name in _LISTS) or bool(_patches_in(path))


def _patches_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.name.endswith(PATCH_SUFFIXES))


def _listed(what: str, path: Path, rule: Rule, strip_hint: str) -> Source:
    """Read the patches that a rule lists."""
    patches, notes, problems = [], [], list[Problem]()
    for file, strip in dict(rule.patches).items():
        try:
            patch = read_patch(file, os.path.relpath(file))
        except BadInput as error:
            problems += error.problems
            continue
        incoming = replace(described(patch, file.name), strip=strip, listed_at=file)
        patches.append(incoming)
        if strip == 0 and has_git_prefixes(patch):
            message = f"the paths in {patch.source} start with a/ and b/, but its strip level here is 0"
            problems.append(Problem(message, strip_hint, rule.where))
        elif strip > detect_strip(patch) and all(diff.from_git for diff in patch.files):  # Made above XLA, or wrong.
            old = patch.files[0].path
            notes.append(
                f"Check the strip level of {incoming.name}: -p{strip} makes {old} into {old.split('/', strip)[-1]}."
            )
    BadInput.raise_for(problems)
    return Source(what, patches, notes=notes, rule=path)


def _downloaded(url: str) -> Patch:
    if "@" in url.split("/")[2]:
        raise BadInput(f"{public(url)} is given with a user name", "Download it yourself, and pipe it to `import -`.")
    hint = "Check the address and the network. For a private one, download it yourself and pipe it to `import -`."
    data = io.BytesIO()
    download(url, data, hint, limits.PATCH_BYTES)
    return parse_patch(data.getvalue(), public(url))


def names_manifest(source: str) -> bool:
    return source.endswith((".yaml", ".yml")) and "://" not in source


class OtherSeries:
    """Another xlapatch manifest as a source, so that one fix can go to two release lines."""

    def __init__(self, path: Path, only: Sequence[str], at_base: Callable[[Xla], Revisions]) -> None:
        """Read the patches `only` and those that they require, or else all that are not retired."""
        if not path.is_file():
            raise BadInput(f"there is no manifest at {path}", "Give the manifest.yaml of the other series.")
        self._manifest = manifest = load_manifest(path)
        names: Collection[str] = {entry.name for entry in manifest.patches if not entry.retired}
        if only:
            names = select(manifest, Selection(tuple(only)))
        self._patches, notes = read_patches(manifest, names), []
        self.rebuilt: dict[str, RebuiltPatch] = {}
        """Each patch as whole files, with the commit that it is written against. Empty without a clone that has it."""
        self.blocked: set[str] = set()
        """The patches that cannot stand alone, even at their own base."""
        self.needs: list[str] = []
        """The patches that were not asked for, but that those build on."""
        self.copies: dict[Path, bytes] = {}
        """The test files that `with_links` has found to copy."""
        try:
            self._rebuild(at_base(manifest.xla), names, alone=bool(only))
        except Unavailable as error:
            notes.append(f"The patches were copied as they are, and not fitted to this series: {error}")
        chosen = (entry for entry in manifest.patches if entry.name in names)
        patches = [Incoming(**vars(entry), patch=self._patches[entry.name]) for entry in chosen]
        self.source = Source(str(path), patches, manifest.xla.base, manifest.xla.url, notes)

    def _rebuild(self, revisions: Revisions, names: Collection[str], *, alone: bool) -> None:
        if not revisions.history:
            return
        entries = self._manifest.patches
        rebuilt = rebuild_series(entries, self._patches, names, revisions)
        self.rebuilt = {name: replace(each, base=each.base or revisions.base_commit) for name, each in rebuilt.items()}
        while True:
            outcomes = carry_series(entries, rebuilt, {*names, *self.needs}, revisions)
            self.blocked.update(outcome.entry.name for outcome in outcomes if outcome.blocked_by)
            wanted = {*self.needs, *(outcome.blocked_by for outcome in outcomes)}.difference(names)
            needs = [entry.name for entry in entries if entry.name in wanted]
            if needs == self.needs:
                break
            self.needs = needs
        if alone:  # A patch's context may hold lines of one that stays behind.
            chosen = [replace(entry, enabled=True) for entry in entries if entry.name in names]
            stale = [entry.name for entry in chosen if not entry.base]
            self._patches = refit(chosen, self._patches, rebuilt, revisions, stale, accept_review=True).patches

    def with_links(self, entry: Entry, folder: Path, names: Mapping[str, str], notes: list[str]) -> Entry:
        """Make an entry's links and tests hold in the series in `folder`. `names` maps this one's names to its."""

        def if_copied(key: str, value: str | None, file: str | None) -> str | None:
            if not file:
                return value
            original, target = self._manifest.folder / file, folder / file
            is_inside = not os.path.isabs(file) and not os.path.normpath(file).startswith("..")
            if original.is_file() and is_inside and not os.path.lexists(target):
                self.copies[target] = original.read_bytes()
            elif not (original.is_file() and target.is_file() and original.read_bytes() == target.read_bytes()):
                notes.append(f"{entry.name} has no {key} here, as {file} could not be copied to the same path.")
                return None
            return value

        if not entry.enabled:
            notes.append(f"{entry.name} is disabled, as it is in {self._manifest.path}.")
        return replace(
            entry,
            requires=tuple(filter(None, map(names.get, entry.requires))),
            conflicts=tuple(filter(None, map(names.get, entry.conflicts))),
            probe=if_copied("probe", entry.probe, (entry.probe or "").rpartition(":")[0]),
            pass_test=if_copied("pass_test", entry.pass_test, entry.pass_test),
        )
