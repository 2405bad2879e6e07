"""Finds the rule that fetches XLA in a Bazel project, and reads its pin and its patches."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xlapatch.bazel.starlark import BazelWorkspace, Call, Read, Unknown
from xlapatch.errors import BadInput, Problem
from xlapatch.system.text import decode

MODULE_SOURCE = "source.json"
LIST_KEYS = ("patches", "patch_file")
CHECKSUM_KEYS = ("sha256", "integrity")
ADDRESS_KEYS = ("urls", "url")
_PLACE_KEYS = (*ADDRESS_KEYS, "remote")
_NAMES = ("xla", "openxla")
_OVERRIDE = "single_version_override"
_OTHER_EDITS = ("overlay", "link_files", "remote_patches", "remote_file_urls", "build_file", "build_file_content")
_ARCHIVE = re.compile(
    r"(?P<url>.+?)/(?:-/)?(?:archive|tarball|tar\.gz|zip)/(?:refs/(?:heads|tags)/)?"
    r"(?P<revision>[0-9a-f]{40}(?=/)|.+?)(?:/xla-\w+)?(?:\.tar\.\w+|\.tgz|\.zip)?"
)
_XLA_URL = re.compile(r"(?<!pytorch)/xla(\.git$|$|/archive/)")
_REGISTRY = re.compile(r"--registry[= ]file:/*%workspace%/?([^\s#]*)")
_FOREIGN_RULE = re.compile(r"@(?!@?(?:local_)?xla//)@?(?P<repository>[^/]+)//.*\bxla\b.*")
_PLAIN = "Write it there as a plain value, or with plain variables. xlapatch does not run Starlark."


class NoRule(BadInput):
    """No rule of the workspace fetches XLA."""


@dataclass(frozen=True)
class Pin:
    call: Call
    revision: str
    """A commit's hash, unless the project follows a tag or a branch. It is empty if reading alone cannot tell."""
    url: str | None
    """The address of the git repository, also when an archive of it is what is fetched."""
    patches: tuple[str, ...]
    """Paths in the workspace, in the order in which they apply."""
    strip: int

    @property
    def where(self) -> str:
        return self.call.where

    @property
    def patch_cmds(self) -> list[Any]:
        """Each is a text, or `Unknown`."""
        return _listed(self.call, "patch_cmds")

    @property
    def other_edits(self) -> list[str]:
        """The names of any other arguments that change XLA's files."""
        return list(filter(self.call.named.get, (*_OTHER_EDITS, _OVERRIDE)))


def is_bazel_file(name: str) -> bool:
    return name.startswith("WORKSPACE") or name.endswith((".bzl", ".bazel")) or name == MODULE_SOURCE


def reader_of(root: Path) -> Read:
    """Make a reader of the workspace on disk at `root`. It follows symbolic links, as Bazel does."""
    return lambda path: (root / path).read_bytes() if os.path.isfile(root / path) else None


def read_pin(path: str, read: Read) -> Pin:
    """Do as `find_pin` does, but refuse a rule whose revision cannot be read."""
    pin = find_pin(BazelWorkspace(read), path)
    if not pin.revision:
        raise BadInput(f"cannot tell which commit this {pin.call.function} fetches", _PLAIN, pin.where)
    return pin


def find_pin(workspace: BazelWorkspace, path: str) -> Pin:
    """Read XLA's rule in the file at `path`, or else in the nearest file that it loads. Paths start at the root."""
    if workspace.read(path) is None:
        raise BadInput("does not exist", "Give a WORKSPACE, MODULE.bazel or .bzl file.", path)
    if posixpath.basename(path) == MODULE_SOURCE:
        return _module_pin(workspace, path)
    calls = []
    try:
        workspace.source(path)  # Only this file has to be readable.
        for source in workspace.sources_from(path):
            rules = list(filter(fetches_xla, source.calls))
            if rules := [call for call in rules if call.name in _NAMES] or rules:
                return _only([pin_of(call, workspace) for call in rules])
            calls += source.calls
    except RecursionError:
        raise BadInput("is nested too deeply to be read", _PLAIN, path) from None
    return _registry_pin(workspace, path, calls)


def fetches_xla(call: Call) -> bool:
    if call.name in _NAMES and not call.named.keys().isdisjoint((*_PLACE_KEYS, "")):
        return True
    return any(map(_XLA_URL.search, call.texts(*_PLACE_KEYS)))


def have_one_archive(one: Call, other: Call) -> bool:
    return one is other or not set(one.texts(*ADDRESS_KEYS)).isdisjoint(other.texts(*ADDRESS_KEYS))


def pin_of(call: Call, workspace: BazelWorkspace) -> Pin:
    """Read one rule. Raises BadInput if reading alone cannot tell its patches."""
    _texts(call, "")
    patches = tuple(_patch_path(label, call, workspace) for label in labels_of(call))
    return Pin(call, *origin_of(call), patches, _strip(call))


def labels_of(call: Call) -> list[str]:
    """List a rule's patches as it writes them."""
    return [label for key in LIST_KEYS for label in _texts(call, key) if label]


def origin_of(call: Call) -> tuple[str, str | None]:
    """Return the revision that a rule fetches, and the address of its repository."""
    places = call.texts(*_PLACE_KEYS)
    for key in ("commit", "tag", "branch"):
        if "remote" in call.named and (given := call.named.get(key)):
            if not isinstance(given, str):
                given = ""
            return str(given), next(map(str, places), None)
    # A mirror holds the real address in its path.
    addresses = [re.sub(r"^.+/(?:codeload\.)?(?=github\.com/)", "https://", url) for url in places]
    addresses = [url.replace("//api.github.com/repos/", "//github.com/") for url in addresses]
    if archives := list(filter(None, map(_ARCHIVE.fullmatch, addresses))):
        archive = next((archive for archive in archives if "github.com" in archive["url"]), archives[-1])
        return archive["revision"], archive["url"]
    commits = re.findall(r"\b[0-9a-f]{40}\b", " ".join(call.texts("strip_prefix") + addresses))
    return next(iter(commits), ""), None


def _only(pins: Sequence[Pin]) -> Pin:
    first = pins[0]
    for other in pins:
        if (other.revision, other.patches) != (first.revision, first.patches):
            hint = "Comment one of them out, and run the command again."
            raise BadInput(f"XLA is fetched here, and differently at {other.where}", hint, first.where)
    return first


def _registry_pin(workspace: BazelWorkspace, path: str, calls: Sequence[Call]) -> Pin:
    """Read XLA's module from a registry that lies in the workspace, or else the override that patches the module."""
    about_xla = [call for call in calls if call.name == "xla"]
    override = next((call for call in about_xla if call.function == _OVERRIDE and "patches" in call.named), None)
    versions = [version for call in reversed(about_xla) for version in call.texts("version")]
    for registry in _REGISTRY.findall(decode(workspace.read(".bazelrc") or b"", "replace")):
        for version in versions:
            if workspace.read(source := posixpath.join(registry, "modules/xla", version, MODULE_SOURCE)):
                pin = _module_pin(workspace, source)
                pin.call.named[_OVERRIDE] = override
                return pin
    if override:
        return pin_of(override, workspace)
    hint = "Give the file with XLA's http_archive, git_repository or archive_override, or a registry's source.json."
    if found := list(_other_ways(workspace, calls)):
        hint = "This is what the project does instead:"
    raise NoRule("no rule here, or in the files that it loads, fetches XLA", hint, path, more=found)


def _other_ways(workspace: BazelWorkspace, calls: Sequence[Call]) -> Iterator[Problem]:
    """Say how a project that has no rule for XLA comes by it, and what to import instead."""
    as_files = "Import your own patch files with --base, which is the XLA commit that you build."
    for call in calls:
        label, folder = "".join(call.texts("label")), "".join(call.texts("path"))
        if call.function == "bazel_dep" and call.name == "xla" and (version := "".join(call.texts("version"))):
            hint = (
                f"To take the registry's patches, import its modules/xla/{version}/{MODULE_SOURCE}. For your own, "
                "list them in a single_version_override of the root module, and import that file with --base."
            )
            yield Problem(f"XLA comes from a Bazel registry, as version {version}", hint, call.where)
        elif call.name in (*_NAMES, "local_xla") and folder:
            yield Problem(f"XLA is the folder {folder}, which {call.function} names", as_files, call.where)
        elif call.name == "org_tensorflow":
            hint = "Import your patch files to TensorFlow, with --base. Their changes to XLA move to XLA's layout."
            yield Problem(f"this {call.function} brings in TensorFlow, which has a copy of XLA", hint, call.where)
        elif foreign := _FOREIGN_RULE.fullmatch(label):
            hint = f"For the patches of {foreign['repository']}, import that file in its clone. {as_files}"
            yield Problem(f"XLA's rule seems to be in another repository, as {label}", hint, call.where)
        elif call.function == "local_path_override" and call.path == "MODULE.bazel":
            for module in workspace.sources_from(posixpath.join(folder, call.path)):
                yield from _other_ways(workspace, [inner for inner in module.calls if inner.name == "xla"])


def _module_pin(workspace: BazelWorkspace, path: str) -> Pin:
    try:
        named = dict(json.loads(workspace.read(path) or b""))
        named["patches"] = [f":patches/{name}" for name in named.get("patches", ())]
    except json.JSONDecodeError as error:
        raise BadInput(f"not valid JSON: {error.msg}", "Repair the file.", f"{path}:{error.lineno}") from None
    except (ValueError, TypeError):
        raise BadInput("is not a registry's description of a module", "Repair the file.", path) from None
    return pin_of(Call("module", named, path, 1), workspace)


def _patch_path(label: str, call: Call, workspace: BazelWorkspace) -> str:
    """Find a patch's file. Bazel reads a rule's relative label from the root, unless `Label()` ties it to its file."""
    path, from_root = workspace.path_of(label, call.path), workspace.path_of(label, "")
    if call.node and from_root and from_root != path and workspace.read(from_root) is not None:
        return from_root
    if not path:
        hint = "Copy the patch into this workspace, and name it by a label such as //third_party:fix.patch."
        raise BadInput(f"the patch {label} is not a file of this workspace", hint, call.where)
    return path


def _listed(call: Call, key: str) -> list[Any]:
    value = call.named.get(key)
    if isinstance(value, list):
        return value
    return [] if value in (None, "") else [value]


def _texts(call: Call, key: str) -> list[str]:
    """Return an argument's texts, and refuse one that has anything else in it."""
    texts = []
    for item in _listed(call, key):
        if isinstance(item, Unknown):
            raise BadInput(f"`{key or '**'}` of {call.function} depends on `{item.text}`", _PLAIN, call.where)
        if not isinstance(item, str | int):
            raise BadInput(f"`{key or '**'}` of {call.function} is not text", _PLAIN, call.where)
        texts.append(item if isinstance(item, str) else str(item))
    return texts


def _strip(call: Call) -> int:
    levels = re.findall(r"(?:^| )(?:-[a-z]*p ?|--strip[= ])([0-9]+)", " ".join(_texts(call, "patch_args")))
    levels += _texts(call, "patch_strip")
    if not levels:
        return int(strips_prefixes(call))
    if not re.fullmatch("[0-9]{1,2}", levels[0]):
        raise BadInput(f"the strip level cannot be {levels[0]}", "Use a small whole number.", call.where)
    return int(levels[0])


def strips_prefixes(call: Call) -> bool:
    """Tell whether this is TensorFlow's kind of rule, which always strips `a/` and `b/`. Bazel's own strip nothing."""
    return "patch_file" in call.named or call.function == "tf_http_archive"
