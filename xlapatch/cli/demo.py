"""Try xlapatch with no network: write a small upstream in XLA's layout, and run the real commands on it.

In its history one patch stays clean, one's file moves, one is absorbed and one conflicts. The folder is left for
you to play in.
"""

import argparse
import contextlib
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from xlapatch.checkout.open import is_absent
from xlapatch.cli.main import main
from xlapatch.cli.output.terminal import say
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Refused
from xlapatch.repo import worktree
from xlapatch.repo.commits import Draft, write_commits
from xlapatch.system.trees import File, FileChange

EXAMPLE = "xlapatch demo --dir /tmp/xlapatch-demo"
# Each step: what to say first, the command, and the exit code that shows it did what is said.
_TOUR = (
    ("The series applies to its base. Only work tree files change.", ["apply"], 0),
    ("Upstream has moved on. One run tells what it did to each patch.", ["status"], 1),
    ("One patch in full: the commit that broke it, and the two sides.", ["status", "raise-combine-threshold"], 1),
    (
        "A rebase would retire one patch, follow the move, and stop at the conflict.",
        ["rebase", "--onto", "main", "--dry-run"],
        1,
    ),
    ("The checkout goes back to its exact bytes.", ["unapply"], 0),
)


def configure(parser: argparse.ArgumentParser) -> None:
    help_text = "a new or empty folder; default: xlapatch-demo, or the first free name like it"
    parser.add_argument("--dir", type=Path, metavar="DIR", help=help_text)


def run(args: argparse.Namespace) -> int:
    folder = args.dir or _free_folder()
    if not is_absent(folder):
        raise Refused(f"{folder} is not empty", "Give a new or empty folder with --dir.")
    fork = write_sample(folder)
    say(f"Wrote a small upstream in {folder / 'xla'}, and a series of four patches in {fork}.")
    # These name the user's real series and checkout.
    set_aside = {name: os.environ.pop(name) for name in sorted(os.environ) if name.startswith("XLAPATCH_")}
    try:
        with contextlib.chdir(fork):
            for remark, command, expected in _TOUR:
                print()
                say(remark, style="cyan")
                say(f"$ xlapatch {shlex.join(command)}", style="bold")
                if (code := main(command)) != expected:
                    hint = "The output above says why."
                    raise Refused(f"the demo expected exit code {expected}, and got {code}", hint)
    finally:
        os.environ.update(set_aside)
    print()
    say("The folder is yours to play in. To resolve the conflict:", style="cyan")
    print("  cd", shlex.quote(str(fork)))
    if set_aside:
        print("  unset", shlex.join(set_aside))
    print("  xlapatch rebase --onto main")
    return 0


def _free_folder() -> Path:
    folder = Path("xlapatch-demo")
    number = 1
    while not is_absent(folder):
        number += 1
        folder = Path(f"xlapatch-demo-{number}")
    return folder


# The upstream and the series. They borrow XLA's layout, and none of its code.

MERGER = "xla/service/matmul_merger.cc"
MOVED_MERGER = "xla/hlo/transforms/matmul_merger.cc"
SHARDER = "xla/service/spmd/sharder.cc"
COMBINER = "xla/service/gpu/combiner.cc"
CHECKER = "xla/service/graph_checker.cc"
BUILD = "xla/service/BUILD"
_FIRST_DAY = 1_780_315_200  # Fixed, so that the commits have the same hashes for everyone.
_WEEK = 7 * 24 * 3600

FILES = {
    "README.md": "A toy compiler, laid out like XLA, for trying xlapatch.\n",
    "WORKSPACE": 'workspace(name = "xla")\n',
    BUILD: """\
filegroup(
    name = "sources",
    srcs = glob(["**/*.cc"]),
    visibility = ["//visibility:public"],
)

cc_library(
    name = "graph_checker",
    srcs = ["graph_checker.cc"],
)

cc_library(
    name = "matmul_merger",
    srcs = ["matmul_merger.cc"],
)
""",
    MERGER: """\
#include <vector>

namespace xla {

struct Matmul {
  int left;
  int right;
};

int CountMergeable(const std::vector<Matmul>& matmuls) {
  int pairs = 0;
  for (unsigned i = 1; i < matmuls.size(); ++i) {
    pairs += matmuls[i].left == matmuls[i - 1].left;
  }
  return pairs;
}

bool MergeMatmuls(std::vector<Matmul>& matmuls) {
  const int pairs = CountMergeable(matmuls);
  matmuls.resize(matmuls.size() - pairs);
  return pairs > 0;
}

}  // namespace xla
""",
    SHARDER: """\
namespace xla {

int ShardSize(int elements, int devices) {
  return (elements + devices - 1) / devices;
}

bool ShouldLoopOverShards(int elements, int devices) {
  const int shard = ShardSize(elements, devices);
  const bool large = shard > 4096;
  const bool many = devices > 2;
  const bool even = elements % devices == 0;
  return large && many && even;
}

}  // namespace xla
""",
    COMBINER: """\
namespace xla {

long CombineThresholdBytes() {
  return 30 * 1024 * 1024;
}

bool ShouldCombine(long pending_bytes, long next_bytes) {
  return pending_bytes + next_bytes <= CombineThresholdBytes();
}

}  // namespace xla
""",
    CHECKER: """\
#include <string>

namespace xla {

std::string CheckOperands(int operands, int parameters) {
  if (operands != parameters) {
    return "operand count differs from parameter count";
  }
  return "";
}

std::string CheckGroupSize(int devices, int group_size) {
  if (devices % group_size != 0) {
    return "groups do not divide the devices";
  }
  return "";
}

}  // namespace xla
""",
}


@dataclass(frozen=True)
class SampleCommit:
    """A patch, or an upstream commit."""

    title: str
    reason: str = ""
    replaces: tuple[tuple[str, str, str], ...] = ()
    """For each edit: the file, the old text and the new."""
    moves: dict[str, str] = field(default_factory=dict)


_GROUP_CHECK = "  if (devices % group_size != 0) {\n"
PATCHES = {
    "no-shard-loops": SampleCommit(
        "Never loop over shards",
        "Our cost model cannot see collectives inside a loop.",
        ((SHARDER, "  const int shard =", "  return false;  // Loops hide collectives.\n  const int shard ="),),
    ),
    "no-matmul-merging": SampleCommit(
        "Do not merge matmuls",
        "Merging small matmuls changes the shardings that our tests expect.",
        ((MERGER, "  const int pairs =", "  return false;  // Keep matmuls apart.\n  const int pairs ="),),
    ),
    "reject-empty-groups": SampleCommit(
        "Reject empty replica groups",
        "A group of size zero crashes the checker.",
        ((CHECKER, _GROUP_CHECK, '  if (group_size <= 0) return "a replica group is empty";\n' + _GROUP_CHECK),),
    ),
    "raise-combine-threshold": SampleCommit(
        "Combine larger all-reduces",
        "Our gradients should fit in one all-reduce.",
        ((COMBINER, "30 * 1024 * 1024", "512 * 1024 * 1024"),),
    ),
}

_REVIEWED_CHECK = """\
  // The remainder below needs a positive size.
  if (group_size <= 0)
    return "a replica group is empty";
"""
_OLD_MESSAGE = '"operand count differs from parameter count"'
_NEW_MESSAGE = 'std::to_string(operands) + " operands do not fit"'
HISTORY = (
    SampleCommit(
        "Loop over shards on two devices too",
        replaces=((SHARDER, "&& many && even", "&& (many || devices == 2) && even"),),
    ),
    SampleCommit(
        "Move the matmul merger to hlo/transforms",
        replaces=((BUILD, '["matmul_merger.cc"]', '["//xla/hlo/transforms:matmul_merger.cc"]'),),
        moves={MERGER: MOVED_MERGER},
    ),
    SampleCommit(
        "PR #42: Reject empty replica groups", replaces=((CHECKER, _GROUP_CHECK, _REVIEWED_CHECK + _GROUP_CHECK),)
    ),
    SampleCommit(
        "Describe the layout", replaces=(("README.md", "xlapatch.\n", "xlapatch.\nPasses are under xla/hlo.\n"),)
    ),
    SampleCommit("Lower the combiner's threshold to overlap more", replaces=((COMBINER, "30 * 1024", "8 * 1024"),)),
    SampleCommit("Say how many operands there were", replaces=((CHECKER, _OLD_MESSAGE, _NEW_MESSAGE),)),
)


def write_sample(folder: Path) -> Path:
    """Write the upstream and the series under `folder`, and return the folder that holds the manifest."""
    texts = dict(FILES)
    drafts = [Draft("Start a toy compiler\n", {path: File(text.encode()) for path, text in texts.items()}, _FIRST_DAY)]
    for week, step in enumerate(HISTORY, 1):
        drafts.append(Draft(f"{step.title}\n", _make(step, texts), _FIRST_DAY + week * _WEEK))
    repo = worktree.create_repository(folder / "xla", "main")
    base, *_, tip = write_commits(repo, None, drafts)
    worktree.swap_ref(repo, "refs/heads/main", None, tip)
    worktree.check_out(repo, base)

    fork = folder / "fork"
    (fork / "patches").mkdir(parents=True)
    manifest = f'version: 1\nxla:\n  url: ../xla\n  base: "{base}"\n  track: main\npatches:\n'
    for name, step in PATCHES.items():
        changed = _make(step, dict(FILES))
        change = tuple(FileChange(path, path, File(FILES[path].encode()), new) for path, new in changed.items())
        (fork / "patches" / f"{name}.patch").write_bytes(f"{step.title}\n\n".encode() + write_diff(change))
        manifest += f"  - name: {name}\n    file: patches/{name}.patch\n    reason: {step.reason}\n"
    (fork / "manifest.yaml").write_text(manifest)
    return fork


def _make(step: SampleCommit, texts: dict[str, str]) -> dict[str, File | None]:
    """Make the edits of `step` in `texts`, and return the files that it changed."""
    changed: dict[str, File | None] = {}
    for path, old, new in step.replaces:
        texts[path] = texts[path].replace(old, new)
        changed[path] = File(texts[path].encode())
    for source, target in step.moves.items():
        texts[target] = texts.pop(source)
        changed[source] = None
        changed[target] = File(texts[target].encode())
    return changed
