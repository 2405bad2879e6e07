"""Tells whether XLA's source has a pass of some name. XLA itself ignores a name that it does not know.

A pass or a pipeline gets its name in many ways, so any string in the C++ that equals the name counts.
"""

import re
from collections.abc import Collection, Iterator

from xlapatch.repo.objects import CommitTree, Repo
from xlapatch.system.trees import Overlay

_BATCH = 200
_DECLARED = re.compile(
    rb'(?:\bname\(\) const(?: override| final)? \{\s*return|\bkName =|HloPassPipeline>* ?\w*\()\s*"([^"\n]+)"'
)
# The start of a name that is put together when the pass is made, as in name_("float-normalization-" + type).
_COMPOSED = re.compile(rb'name_\(\s*(?=absl::StrCat\(|"[^"\n]+"\s*\+)(?:absl::StrCat\(\s*)?"([^"\n]{4,})"')


def absent_passes(tree: Overlay, repo: Repo | None, names: Collection[str]) -> tuple[set[str], list[str]]:
    """Return those of `names` that the source lacks and, if there are any, the names of the passes that it has."""
    left, declared = set(names), set[bytes]()
    for data in _sources(tree, repo, names) if left else ():
        starts = tuple(start.decode(errors="replace") for start in _COMPOSED.findall(data))
        left = {name for name in left if b'"%s"' % name.encode(errors="replace") not in data}
        left = {name for name in left if not name.startswith(starts)}
        if not left:
            return set(), []
        if b"name()" in data or b"HloPassPipeline" in data:
            declared.update(_DECLARED.findall(data))
    # A source with no pass at all is not the whole of XLA, and can tell nothing.
    return left if declared else set(), sorted(name.decode(errors="replace") for name in declared)


def _sources(tree: Overlay, repo: Repo | None, names: Collection[str]) -> Iterator[bytes]:
    """Read XLA's C++ files but its tests, the likeliest first: a pass is usually in a header that is named for it."""
    words = {word for name in names for word in re.findall("[a-z]{3,}", name.lower())}
    paths = [it for it in tree.files_under("xla") if it.endswith((".h", ".cc")) and not it.endswith("_test.cc")]
    paths.sort(key=lambda path: (-len(words.intersection(re.findall("[a-z]+", path))), path.endswith(".cc")))
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        if repo and isinstance(tree.below, CommitTree):
            repo.want([blob.oid for blob in map(tree.below.blob, batch) if blob])
        yield from (file.data for file in map(tree.get, batch) if file)
