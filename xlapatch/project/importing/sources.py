"""Tells what kind of source `import` was given, and reads the ones that are files.

A source is a patch or an mbox, a download, a folder of patches, a patch to JAX, a quilt series, a Bazel rule, a commit
to backport or revert, a range of commits, a fork's branch, a pull request, or another manifest.
"""

import io
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.bazel.edit import strip_argument
from xlapatch.bazel.pins import NoRule, is_bazel_file
from xlapatch.bazel.starlark import ROOT_MARKS, Unknown
from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.checkout.open import identify
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.diffs.read import parse_patch, read_patch, split_messages
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.manifest.load import PATCH_SUFFIXES, has_git_prefixes, load_manifest, read_patches
from xlapatch.manifest.schema import NO_REASON, Entry, Manifest, Xla
from xlapatch.manifest.selection import Selection, select
from xlapatch.project.importing.commits import Commits
from xlapatch.project.importing.incoming import Incoming, Source, described
from xlapatch.project.jax_patch import pin_shown_by, relative_to_jax, unwrap
from xlapatch.repo import remote, worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.init import fixed_revision
from xlapatch.series.load import Request
from xlapatch.series.rewrite import refit
from xlapatch.series.rule.files import BazelRule, QuiltRule, Rule, is_series_file
from xlapatch.series.rule.mentions import xla_submodule
from xlapatch.series.upstream import Upstream, jax_tree, pin_in
from xlapatch.series.write import name_from_subject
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
class ImportOptions:
    name: str | None
    """The patch's name; or, for several, the start of theirs."""
    reason: str | None
    base: str | None
    remote: str | None
    """A fork to fetch a commit from."""
    revert: bool
    only: tuple[str, ...]
    split: str | None
    depth: int | None
    jax: Upstream
    run_commands: bool


def read_source(words: Sequence[str], manifest: Manifest, request: Request, options: ImportOptions) -> Source:
    """Read a source. Its base is the command line's, its own, or for a new manifest that of XLA's submodule."""
    base, jax = options.base, options.jax
    if jax.jax_ref:
        if base:
            raise BadInput("--base and --jax-ref both give the base", "Leave one of them out.")
        base = pin_in(jax_tree(jax, manifest, request.fetch), jax.jax_ref)
    has_base = bool(base or manifest.raw)
    submodule = None if has_base else xla_submodule(manifest.folder)
    try:
        source = _Reader(request, options, manifest.xla, has_base or bool(submodule)).read(*words)
    except NoRule:
        if not submodule:
            raise
        source = Source("the project's submodule", [], notes=["Import your patch files next, or their folder."])
    if base and (source.base or any(incoming.base for incoming in source.patches)):
        raise BadInput(f"{source.what} says what its patches were written against", "Leave out --base and --jax-ref.")
    if base := base or source.base:
        source.base = fixed_revision(base, request.xla)
    elif submodule:
        source.base, folder = submodule.commit, submodule.path
        source.notes.insert(0, f"The base is the commit of the submodule {folder}. To patch it, pass --xla {folder}.")
        if not submodule.url.startswith("."):  # A relative one starts from the project's own remote.
            source.url = submodule.url
    return source


def revisions_at(xla: Xla, request: Request) -> Revisions:
    return identify(request.xla, may_fetch=request.fetch).at_base(xla)


@dataclass(frozen=True)
class _Reader:
    request: Request
    options: ImportOptions
    xla: Xla
    """Its base is empty while there is no manifest."""
    has_base: bool
    """Whether the base is known without the source."""

    def read(self, text: str, *more: str) -> Source:
        """Tell what kind of source this is, and read it."""
        revert, page = self.options.revert, _PAGE.fullmatch(public(text))
        if page and worktree.is_repository(self.request.xla) and remote.same_project(page["project"], self.xla.url):
            text = page["commit"] or f"#{page['pull']}"
        path, is_url = Path(text), text.startswith(("http://", "https://"))
        if revert and (more or is_url or _NUMBER.fullmatch(text) or text == "-" or path.is_file() or ".." in text):
            raise BadInput("--revert takes one commit", "Give the hash of one upstream commit to undo.")
        if more:
            return self._files(map(Path, (text, *more)), f"{len(more) + 1} files")
        if is_url:
            return self._download(text, page)
        if text == "-":
            return self._patch(parse_patch(sys.stdin.buffer.read(limits.PATCH_BYTES + 1), "standard input"), None)
        if text.endswith((".yaml", ".yml")):
            return _other_series(path, self.options.only, self.request)
        if not revert and _names_files(text):
            return self._folder(path) if path.is_dir() else self._file(path)
        if _FILE_NAME.search(text):
            raise BadInput(f"{text} does not exist", "Give a patch, an mbox, a quilt series or a Bazel file.")
        return self._commits(text)

    def _files(self, paths: Iterable[Path], what: str) -> Source:
        """Read several patch files as one source, in their order."""
        whole = Source(what, [])
        for path in dict.fromkeys(paths):
            if not path.is_file() or is_bazel_file(path.name) or is_series_file(path.name):
                raise BadInput("is not a patch file", "Import it by itself. Only patch files go together.", str(path))
            source = self._file(path)
            whole.patches += source.patches
            whole.notes += [note for note in source.notes if note not in whole.notes]
            whole.base = whole.base or source.base
        return whole

    def _commits(self, text: str) -> Source:
        folder = self.request.xla
        if not worktree.is_repository(folder):
            hint = "If it is a file, check its path. For a commit, a branch or a pull request, pass --xla with a clone."
            raise Unavailable(f"{text} is not a file, and there is no clone of XLA at {folder}", hint)
        commits = Commits(Repo(folder, may_fetch=self.request.fetch), self.xla, self.options.remote)
        if _NUMBER.fullmatch(text):
            return commits.pull_request(text.lstrip("#"))
        return commits.read(text, revert=self.options.revert)

    def _download(self, url: str, page: re.Match[str] | None) -> Source:
        """Download a patch. GitHub serves a page of a commit or a pull request as an mbox, which stays one patch."""
        if not page:
            return self._patch(_downloaded(url), public(url).rstrip("/").rpartition("/")[2])
        link = f"{page['project']}/pull/{page['pull']}" if page["pull"] else page[0].rstrip("/")
        patch = _downloaded(f"{link}.patch")
        if outer := relative_to_jax(patch):
            return self._inside(outer)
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
            return self._files(paths, f"the folder {folder}")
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
            if not source.patches:
                source.notes.append(f"{path} names no patch.")
            return source
        patch = read_patch(path, str(path))
        source = self._patch(patch, path.name)
        if path.is_file() and source.patches[0].patch is patch:  # It is neither a pipe nor an mbox of several.
            source.patches = [replace(source.patches[0], listed_at=path)]
        return source

    def _patch(self, patch: Patch, file_name: str | None) -> Source:
        """Read a patch file as a source. An mbox gives a patch for each mail."""
        if outer := relative_to_jax(patch):
            return self._inside(outer)
        messages = split_messages(patch)
        if len(messages) > 1:
            file_name = None
        return Source(patch.source, [described(message, file_name) for message in messages])

    def _inside(self, outer: Patch) -> Source:
        """Read the patches to XLA inside a patch to JAX."""
        files, notes = unwrap(outer)
        source = Source(f"the patch to JAX {outer.source}", [], notes=notes)
        for path, data in files.items():
            incoming = described(parse_patch(data, f"{outer.source}, {path}"), os.path.basename(path))
            if incoming.reason == NO_REASON and len(files) == 1:
                incoming = replace(incoming, reason=described(outer, None).reason)
            source.patches.append(replace(incoming, strip=1))
        if not self.has_base:
            source.base = pin_shown_by(outer)
            if not source.base:
                notes.append(
                    "The patch does not say which XLA it is for. If it is not the base below, pass --jax-ref or --base."
                )
        return source

    def _bazel(self, path: Path) -> Source:
        """Read the rule that fetches XLA. One whose pin cannot be read will do if the base is known otherwise."""
        rule = BazelRule(Path(os.path.abspath(path)), {})
        pin, call = rule.pin, rule.pin.call
        if not pin.revision and not self.has_base:
            hint = "Give the commit as --base; or as --jax-ref, if the rule takes it from JAX."
            raise BadInput(f"cannot tell which commit this {call.function} fetches", hint, rule.where)
        source = _listed(f"the {call.function} at {pin.where}", path, rule, f"Add `{strip_argument(call, 1)}` to it.")
        source.base, source.url = pin.revision or None, pin.url
        source.notes += [f"Not imported: the edits that {name} makes." for name in pin.other_edits]
        for command in pin.patch_cmds:
            if isinstance(command, Unknown):
                source.notes.append(f"Not imported: any patch_cmds in `{command.text}`, which only Bazel can work out.")
            else:
                source.commands.append(str(command))
        return source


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


def _other_series(path: Path, only: Sequence[str], request: Request) -> Source:
    """Read the patches `only` of another manifest and those that they require, or else all that are not retired."""
    if not path.is_file():
        raise BadInput(f"there is no manifest at {path}", "Give the manifest.yaml of the other series.")
    other = load_manifest(path)
    names = select(other, Selection(tuple(only))) if only else {entry.name for entry in other.patches}
    patches = read_patches(other, names)
    chosen = [entry for entry in other.patches if entry.name in names and not entry.retired]
    source = Source(str(path), [], other.xla.base, other.xla.url, series=other)
    rebuilt, needs = {}, {}
    try:
        revisions = revisions_at(other.xla, request)
        if revisions.history:
            rebuilt = rebuild_series(other.patches, patches, names, revisions)
            needs = _needs(other.patches, rebuilt, {entry.name for entry in chosen}, revisions)
            if only:  # A patch's context may hold lines of one that stays behind.
                enabled = [replace(entry, enabled=True) for entry in chosen]
                stale = [entry.name for entry in chosen if not entry.base]
                patches = refit(enabled, patches, rebuilt, revisions, stale, accept_review=True).patches
            rebuilt = {name: replace(each, base=each.base or revisions.base_commit) for name, each in rebuilt.items()}
    except Unavailable as error:
        rebuilt = {}
        source.notes.append(f"The patches were copied as they are, and not fitted to this series: {error}")
    for entry in chosen:
        name = entry.name
        source.patches.append(
            Incoming(**vars(entry), patch=patches[name], rebuilt=rebuilt.get(name), needs=needs.get(name, ()))
        )
    return source


def _needs(
    entries: Sequence[Entry], rebuilt: Mapping[str, RebuiltPatch], names: set[str], revisions: Revisions
) -> dict[str, tuple[str, ...]]:
    """For each of `names` that cannot stand alone, list all the other patches that `names` build on."""
    on, blocked = set(names), set[str]()
    while True:
        outcomes = carry_series(entries, rebuilt, on, revisions)
        blockers = {outcome.entry.name: outcome.blocked_by for outcome in outcomes if outcome.blocked_by}
        blocked.update(blockers)
        if on.issuperset(blockers.values()):
            return dict.fromkeys(blocked, tuple(entry.name for entry in entries if entry.name in on - names))
        on.update(blockers.values())
