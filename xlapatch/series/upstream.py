"""Turns what the user asked about (a revision, a JAX release, or nothing) into a commit of XLA."""

import re
from dataclasses import dataclass
from pathlib import Path

from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.checkout.open import Checkout
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.repo import remote, worktree
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import Repo, check_revision
from xlapatch.system.cache import CacheFolder, name_for
from xlapatch.system.trees import Tree


@dataclass(frozen=True)
class Upstream:
    revision: str | None = None
    jax_ref: str | None = None
    jax_folder: Path | None = None

    def label(self, manifest: Manifest) -> str:
        return self.jax_ref or self.revision or manifest.xla.track


def revisions_for(target: Upstream, manifest: Manifest, checkout: Checkout, objects: Repo | None) -> Revisions:
    """The revisions from the series' base onto `target`; or, with no history and no target, onto the folder."""
    history = checkout.history(manifest.xla, objects)
    if history:
        return history.onto(_resolve(target, manifest, history))
    if target.revision is not None or target.jax_ref is not None:
        hint = "Pass --xla with a clone of XLA."
        raise Unavailable(f"{checkout.root} has no XLA history to find a revision in", hint)
    return checkout.revisions(manifest.xla)


def _resolve(target: Upstream, manifest: Manifest, history: UpstreamHistory) -> str:
    """Find the commit that `target` names. With `repo.may_fetch`, a branch is brought up to date first."""
    repo, url = history.repo, history.url
    for given in (target.revision, target.jax_ref):
        if given is not None:
            check_revision(given)
    revision = target.revision or manifest.xla.track
    if target.jax_ref:
        revision = pin_in(jax_tree(target, manifest, repo.may_fetch), target.jax_ref)
    local = repo.resolve(revision)
    if repo.may_fetch:
        is_branch = revision == manifest.xla.track or remote.is_upstream_branch(repo, url, revision)
        if is_branch or not local:
            return remote.fetch(repo, url, remote.branch_name(repo, url, revision), with_history=True)
        if is_shallow(repo):
            remote.fetch(repo, url, local, with_history=True)
    if target.revision or target.jax_ref:
        return remote.require(repo, url, revision)
    return remote.tracked(repo, url, revision) or remote.require(repo, url, revision, "tracked branch")


def jax_tree(target: Upstream, manifest: Manifest, may_fetch: bool) -> Tree:
    """Return JAX's files at `target.jax_ref`, from the user's clone or else from one in the cache."""
    ref, url = target.jax_ref or "", manifest.jax.url
    folder = target.jax_folder or manifest.sibling("jax")
    if not worktree.is_repository(folder):
        if target.jax_folder:
            raise Unavailable(f"there is no JAX clone at {folder}", "Pass --jax DIR; or leave it out, and add --fetch.")
        folder = CacheFolder.JAX_CLONES.path / name_for(url, 16)
        if not folder.is_dir() and not may_fetch:
            hint = "Pass --jax with a clone of JAX, or add --fetch to download that one revision."
            raise Unavailable(f"there is no JAX clone to read {ref} from", hint)
        remote.start_shallow_mirror(url, folder)
    repo = Repo(folder, may_fetch=may_fetch)
    if target.jax_folder and (commit := repo.resolve(ref)):
        return repo.tree(commit)  # The clone that the user named is taken as it is.
    if may_fetch and not repo.resolve(f"refs/tags/{ref}") and not re.fullmatch("[0-9a-f]{7,39}", ref):
        return repo.tree(remote.fetch(repo, url, ref))
    return repo.tree(remote.require(repo, url, ref, "JAX revision"))


def pin_in(jax: Tree, ref: str) -> str:
    """Read the XLA commit that a tree of JAX pins."""
    from xlapatch.bazel.jax import pinned_commit  # Here, since it would slow every `apply` and `status`.

    if commit := pinned_commit(jax):
        return commit
    message = f"JAX {ref} pins XLA neither in MODULE.bazel nor with an XLA_COMMIT under third_party/xla"
    raise BadInput(message, "Give the XLA commit itself instead.")
