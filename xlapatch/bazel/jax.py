"""Tells which of its two rules for XLA a revision of JAX builds with, and reads the commit that it pins.

From 0.7.0 until August 2026, JAX had a rule for WORKSPACE builds and another in MODULE.bazel. They may differ in their
commit and in their patches, so only the one that Bazel would use counts.
"""

from collections.abc import Sequence

from xlapatch.bazel.files import BazelWorkspace, Read
from xlapatch.bazel.pins import read_commit, read_pin
from xlapatch.bazel.rc import RcFiles, is_on
from xlapatch.system.trees import Tree

MODULE = "MODULE.bazel"
WORKSPACE_RULE = "third_party/xla/workspace.bzl"
CONFIGURATION = ".jax_configure.bazelrc"
"""JAX's build.py writes its options to this file before each build."""
_REVISION = "third_party/xla/revision.bzl"


def rc_files(read: Read, startup_options: Sequence[str] = ()) -> RcFiles:
    """Read JAX's rc files, without what an earlier run of build.py left."""
    return RcFiles(lambda path: None if path == CONFIGURATION else read(path), startup_options)


def rule_file(read: Read, options: Sequence[str] = (), startup_options: Sequence[str] = ()) -> str:
    """Name the file whose rule fetches XLA when Bazel is given these options."""
    if read(MODULE) is None:
        return WORKSPACE_RULE
    if read("WORKSPACE") is None and read("WORKSPACE.bazel") is None:
        return MODULE
    # Bzlmod is on by default from Bazel 7, and a module then hides a repository of the same name.
    is_used = is_on("enable_bzlmod", rc_files(read, startup_options).build_options(options), default=True)
    is_named = any(call.named.get("name") == "xla" for call in BazelWorkspace(read).source(MODULE).calls)
    return MODULE if is_used and is_named else WORKSPACE_RULE


def pinned_commit(jax: Tree) -> str | None:
    """Read the XLA commit that JAX builds with. For a WORKSPACE only its variable is read, so any rule will do."""
    read = tree_reader(jax)
    if rule_file(read) == MODULE:
        return read_pin(MODULE, read).revision
    return next(filter(None, (read_commit(jax, path, "XLA_COMMIT") for path in (_REVISION, WORKSPACE_RULE))), None)


def tree_reader(tree: Tree) -> Read:
    return lambda path: file.data if (file := tree.get(path)) else None
