"""Finds the rule that fetches XLA in a Bazel project, and reads its pin and its patches."""

import contextlib
import json
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlapatch.bazel.files import ROOT_MARKS, BazelWorkspace, Call, Read
from xlapatch.bazel.values import Unknown, texts_in
from xlapatch.errors import BadInput
from xlapatch.system.text import decode
from xlapatch.system.trees import Tree

MODULE_SOURCE = "source.json"
_NAMES = ("xla", "openxla")
_PLACE_KEYS = ("urls", "url", "remote")
_PIN_KEYS = ("commit", "tag", "branch")
LIST_KEYS = ("patches", "patch_file")
CHECKSUM_KEYS = ("sha256", "integrity")
_OTHER_EDITS = ("overlay", "link_files", "remote_patches", "remote_file_urls", "build_file", "build_file_content")
_ARCHIVE = re.compile(
    r"(?P<url>.+?)/(?:-/)?(?:archive|tarball|tar\.gz|zip)/(?:refs/(?:heads|tags)/)?"
    r"(?P<revision>[0-9a-f]{40}(?=/)|.+?)(?:/xla-\w+)?(?:\.tar\.\w+|\.tgz|\.zip)?"
)
_REGISTRY = re.compile(r"--registry[= ]file:/*%workspace%/?([^\s#]*)")
_PLAIN = "Write it there as a plain value, or with plain variables. xlapatch does not run Starlark."


@dataclass(frozen=True)
class Pin:
    revision: str
    """A commit's hash, unless the project follows a tag or a branch. It is empty if reading alone cannot tell."""
    url: str | None
    """The address of the git repository, also when an archive of it is what is fetched."""
    patches: tuple[str, ...]
    """Paths in the workspace, in the order in which they apply."""
    strip: int
    patch_cmds: tuple[str | Unknown, ...]
    other_edits: tuple[str, ...]
    """The names of any other arguments that change XLA's files."""
    rule: str
    where: str
    """The rule's place, as `file:line`."""
    call: Call = field(compare=False, repr=False)


def read_pin(path: str, read: Read, *, needs_revision: bool = True) -> Pin:
    """The pin in the file at `path`, or else in the nearest file that it loads. Paths start at the workspace's root."""
    pin = find_pin(BazelWorkspace(read), path)
    if needs_revision and not pin.revision:
        raise BadInput(f"cannot tell which commit this {pin.rule} fetches", _PLAIN, pin.where)
    return pin


def is_bazel_file(name: str) -> bool:
    return name.startswith("WORKSPACE") or name.endswith((".bzl", ".bazel")) or name == MODULE_SOURCE


def find_pin(workspace: BazelWorkspace, path: str) -> Pin:
    """Do as `read_pin` does, but accept a rule whose revision cannot be read."""
    if workspace.read(path) is None:
        raise BadInput("does not exist", "Give a WORKSPACE, MODULE.bazel or .bzl file.", path)
    try:
        if posixpath.basename(path) == MODULE_SOURCE:
            return _module_pin(workspace, path)
        for calls in _calls_by_file(workspace, path):
            rules = [call for call in calls if _fetches(call) and _name(call) in _NAMES]
            rules = rules or [call for call in calls if any(map(_is_xla_url, _places(call)))]
            if pins := [_pin(call, workspace) for call in rules]:
                return _only(pins)
        if registered := _registered(workspace, path):
            return _module_pin(workspace, registered)
    except RecursionError:
        raise BadInput("is nested too deeply to be read", _PLAIN, path) from None
    hint = (
        f"Give the file with XLA's http_archive, git_repository or archive_override, or a registry's {MODULE_SOURCE}."
    )
    raise BadInput("no rule here, or in the files that it loads, fetches XLA", hint, path)


def read_commit(tree: Tree, path: str, variable: str) -> str | None:
    """Read the full hash that a variable of the Starlark file at `path` is set to, whatever rule then uses it."""
    workspace = BazelWorkspace(lambda name: file.data if (file := tree.get(name)) else None)
    value = workspace.source(path).names.get(variable)
    return value if isinstance(value, str) and re.fullmatch("[0-9a-f]{40}", value) else None


def fetches_of(workspace: BazelWorkspace, pin: Pin, revision: str) -> list[Call]:
    """Find the other rules that fetch `revision`: beside the rule of `pin`, or for the workspace's other root files.

    A project that is moving to Bzlmod pins XLA twice, and some fetch TSL from XLA's archive.
    """
    calls = [] if pin.call.node is None else list(workspace.source(pin.call.path).calls)
    calls += [other.call for other in root_pins(workspace)]
    found = {}
    for call in calls:
        with contextlib.suppress(BadInput):
            if call is not pin.call and call.node and _fetches(call) and _origin(call)[0] == revision:
                found[id(call)] = call
    return list(found.values())


def root_pins(workspace: BazelWorkspace) -> Iterator[Pin]:
    """Find XLA's rule from each of the workspace's root files that leads to one."""
    for root in ROOT_MARKS:
        with contextlib.suppress(BadInput):
            yield find_pin(workspace, root)


def addresses_of(call: Call) -> list[str]:
    """List the addresses of the archive that a rule downloads."""
    return texts_in([call.named.get("urls"), call.named.get("url")])


def labels_of(call: Call) -> list[str]:
    """List a rule's patches as it writes them."""
    return [label for key in LIST_KEYS for label in _texts(call, key) if label]


def patches_of(call: Call, workspace: BazelWorkspace) -> tuple[str, ...]:
    """List a rule's patches as paths in the workspace."""
    patches = []
    for label in labels_of(call):
        find = workspace.path_of_argument if call.node else workspace.path_of
        if not (path := find(label, call.path)):
            hint = "Copy the patch into this workspace, and name it by a label such as //third_party:fix.patch."
            raise BadInput(f"the patch {label} is not a file of this workspace", hint, call.where)
        patches.append(path)
    return tuple(patches)


def reader_of(root: Path) -> Read:
    """Make a reader of the workspace on disk at `root`. It follows symbolic links, as Bazel does."""
    return lambda path: (root / path).read_bytes() if os.path.isfile(root / path) else None


def _calls_by_file(workspace: BazelWorkspace, start: str) -> Iterator[list[Call]]:
    queue = [start]
    yield workspace.source(start).calls
    for path in queue:
        for used in sorted(workspace.source(path).uses, key=lambda used: "xla" not in used):
            if used not in queue:
                with contextlib.suppress(BadInput):  # A file about something else need not be readable.
                    calls = workspace.source(used).calls
                    queue.append(used)
                    yield calls


def _name(call: Call) -> Any:
    return call.named.get("module_name", call.named.get("name"))


def _fetches(call: Call) -> bool:
    return any(key in call.named for key in (*_PLACE_KEYS, ""))


def _places(call: Call) -> list[str]:
    return texts_in([call.named.get(key) for key in _PLACE_KEYS])


def _is_xla_url(url: str) -> bool:
    return bool(re.search(r"(?<!pytorch)/xla(\.git$|$|/archive/)", url))


def _only(pins: list[Pin]) -> Pin:
    first = pins[0]
    for other in pins:
        if (other.revision, other.patches) != (first.revision, first.patches):
            hint = "Comment one of them out, and run the command again."
            raise BadInput(f"XLA is fetched here, and differently at {other.where}", hint, first.where)
    return first


def _registered(workspace: BazelWorkspace, path: str) -> str | None:
    """The description of XLA's module, if it comes from a registry that lies in the workspace."""
    calls = workspace.source(path).calls
    versions = [call.named.get("version") for call in calls if call.function == "bazel_dep" and _name(call) == "xla"]
    registries = _REGISTRY.findall(decode(workspace.read(".bazelrc") or b"", "replace"))
    paths = (posixpath.join(it, f"modules/xla/{version}", MODULE_SOURCE) for it in registries for version in versions)
    return next(filter(workspace.read, paths), None)


def _module_pin(workspace: BazelWorkspace, path: str) -> Pin:
    try:
        named = dict(json.loads(workspace.read(path) or b""))
        named["patches"] = [f":patches/{name}" for name in named.get("patches", ())]
    except json.JSONDecodeError as error:
        raise BadInput(f"not valid JSON: {error.msg}", "Repair the file.", f"{path}:{error.lineno}") from None
    except (ValueError, TypeError):
        raise BadInput("is not a registry's description of a module", "Repair the file.", path) from None
    return _pin(Call("module", named, path, 1), workspace)


def _pin(call: Call, workspace: BazelWorkspace) -> Pin:
    _texts(call, "")
    revision, url = _origin(call)
    given = call.named.get("patch_cmds") or []
    listed = given if isinstance(given, list) else [given]
    commands = tuple(it if isinstance(it, Unknown) else str(it) for it in listed)
    others = tuple(key for key in _OTHER_EDITS if call.named.get(key))
    patches = patches_of(call, workspace)
    return Pin(revision, url, patches, _strip(call), commands, others, call.function, call.where, call)


def _texts(call: Call, key: str) -> list[str]:
    value = call.named.get(key)
    items = [] if value is None else value if isinstance(value, list) else [value]
    for item in items:
        if not isinstance(item, str | int):
            what = f"depends on `{item.text}`" if isinstance(item, Unknown) else "is not text"
            raise BadInput(f"`{key or '**'}` of {call.function} {what}", _PLAIN, call.where)
    return [item if isinstance(item, str) else str(item) for item in items]


def _origin(call: Call) -> tuple[str, str | None]:
    for key in _PIN_KEYS:
        if "remote" in call.named and (given := call.named.get(key)):
            return str(given) if isinstance(given, str) else "", next(map(str, _places(call)), None)
    # A mirror holds the real address in its path.
    addresses = [re.sub(r"^.+/(?:codeload\.)?(?=github\.com/)", "https://", url) for url in _places(call)]
    addresses = [url.replace("//api.github.com/repos/", "//github.com/") for url in addresses]
    archives = [found for address in addresses if (found := _ARCHIVE.fullmatch(address))]
    if archives:
        archive = next((it for it in archives if "github.com" in it["url"]), archives[-1])
        return archive["revision"], archive["url"]
    for text in (*texts_in(call.named.get("strip_prefix")), *addresses):
        if commit := re.search(r"\b[0-9a-f]{40}\b", text):
            return commit[0], None
    return "", None


def _strip(call: Call) -> int:
    given = re.search(r"(?:^| )(?:-[a-z]*p ?|--strip[= ])([0-9]+)", " ".join(_texts(call, "patch_args")))
    default = "1" if "patch_file" in call.named or call.function == "tf_http_archive" else "0"
    level = given[1] if given else next(iter(_texts(call, "patch_strip")), default)
    if not re.fullmatch("[0-9]{1,2}", level):
        raise BadInput(f"the strip level cannot be {level}", "Use a small whole number.", call.where)
    return int(level)
