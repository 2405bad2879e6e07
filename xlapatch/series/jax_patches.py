"""Reads JAX's pin of XLA, and the patches that JAX itself puts on it.

Bazel applies those only to the archive that it downloads. A build from a local XLA drops them without a word.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch
from xlapatch.checkout.open import is_absent
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.repo import remote
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import public
from xlapatch.system.trees import Tree

PREFIX = "jax:"  # No name in a manifest can hold a colon.


@dataclass(frozen=True)
class JaxPatches:
    pin: str
    entries: tuple[Entry, ...]
    patches: dict[str, Patch]
    rule_file: str
    """The file of JAX's that pins XLA and lists them."""

    def without(self, names: Collection[str]) -> "JaxPatches":
        entries = tuple(entry for entry in self.entries if entry.name not in names)
        return replace(self, entries=entries, patches={entry.name: self.patches[entry.name] for entry in entries})

    def rebuild(self, revisions: Revisions) -> dict[str, RebuiltPatch]:
        """Rebuild the patches at the pin if its commit is at hand, and otherwise on the files that they go on."""
        if revisions.history and revisions.history.repo.resolve(self.pin):
            entries = [replace(entry, base=self.pin) for entry in self.entries]
            return rebuild_series(entries, self.patches, self.patches, revisions)
        return rebuild_series(self.entries, self.patches, self.patches, Revisions(revisions.target, revisions.target))


def is_jaxs(outcome: CarriedPatch) -> bool:
    return outcome.entry.name.startswith(PREFIX)


def ensure_jax(manifest: Manifest, folder: Path, *, dry_run: bool) -> None:
    """Clone JAX at the manifest's `jax.ref` if `folder` is absent."""
    if not is_absent(folder):
        return
    url, ref, absent = manifest.jax.url, manifest.jax.ref, f"there is no JAX checkout at {folder}"
    if not ref:
        raise Unavailable(absent, "Pass --jax DIR, or set `jax.ref` in the manifest to clone it.")
    if dry_run:
        raise Unavailable(absent, f"Run it without --dry-run to clone {public(url)} there, or pass --jax DIR.")
    tell(f"Cloning {public(url)} into {folder}, at {ref}.")
    remote.clone(url, folder, ref)


def read_jax_patches(folder: Path, options: Sequence[str] = (), startup_options: Sequence[str] = ()) -> JaxPatches:
    """Read the pin and the patches from the work tree, as a Bazel with these options would."""
    from xlapatch.bazel import jax, pins  # Here, since they would slow every `apply`.

    read = pins.reader_of(folder)
    rule = jax.rule_file(read, options, startup_options)
    if read(rule) is None:
        message = f"{folder} is not a checkout of JAX: it has neither {jax.MODULE} nor {jax.WORKSPACE_RULE}"
        raise Unavailable(message, "Pass --jax with a JAX checkout.")
    return _listed_in(rule, read, folder)


def jax_patches_in(tree: Tree) -> JaxPatches:
    """Read the pin and the patches from a revision of JAX."""
    from xlapatch.bazel import jax

    read = jax.tree_reader(tree)
    return _listed_in(jax.rule_file(read), read, Path())


def _listed_in(rule: str, read: Callable[[str], bytes | None], root: Path) -> JaxPatches:
    """Read the rule and its patches. Messages name those as lying under `root`."""
    from xlapatch.bazel.pins import read_pin

    pin = read_pin(rule, read)
    edits = list(pin.other_edits)
    if pin.patch_cmds:
        edits.insert(0, "patch_cmds")
    if edits:
        hint = "Put those edits in a patch, and list it there or in the manifest."
        raise BadInput(f"this JAX edits XLA with {', '.join(edits)}, which a local XLA would lose", hint, pin.where)
    entries, patches = [], {}
    for path in pin.patches:
        name = PREFIX + PurePosixPath(path).stem
        if name in patches:
            name = PREFIX + path
        entries.append(Entry(name, "JAX applies this patch to the XLA that it pins.", file=path, strip=pin.strip))
        source = str(root / path)
        if (data := read(path)) is None:
            raise BadInput("is a patch that this JAX lists and does not have", "Use another revision of JAX.", source)
        patches[name] = parse_patch(data, source)
    return JaxPatches(pin.revision, tuple(entries), patches, rule)
