"""Writes the sample: a git repository `xla`, checked out at the base, and a series beside it in `fork`."""

from pathlib import Path

from xlapatch.diffs.write import write_diff
from xlapatch.repo import worktree
from xlapatch.repo.commits import Draft, write_commits
from xlapatch.sample.story import FILES, HISTORY, PATCHES, Step
from xlapatch.trees import File, FileChange

_FIRST_DAY = 1_780_315_200  # Fixed, so that the commits have the same hashes for everyone.
_WEEK = 7 * 24 * 3600


def write_sample(folder: Path) -> Path:
    """Returns the folder that holds the manifest."""
    texts = dict(FILES)
    drafts = [Draft("Start a toy compiler\n", {path: File(text.encode()) for path, text in texts.items()}, _FIRST_DAY)]
    for week, step in enumerate(HISTORY, 1):
        drafts.append(Draft(f"{step.title}\n", _take(step, texts), _FIRST_DAY + week * _WEEK))
    repo = worktree.create_repository(folder / "xla", "main")
    base, *_, tip = write_commits(repo, None, drafts)
    worktree.set_ref(repo, "refs/heads/main", tip)
    worktree.check_out(repo, base)

    fork = folder / "fork"
    (fork / "patches").mkdir(parents=True)
    manifest = f'version: 1\nxla:\n  url: ../xla\n  base: "{base}"\n  track: main\npatches:\n'
    for name, step in PATCHES.items():
        change = tuple(
            FileChange(path, path, File(FILES[path].encode()), new) for path, new in _take(step, dict(FILES)).items()
        )
        (fork / "patches" / f"{name}.patch").write_bytes(f"{step.title}\n\n".encode() + write_diff(change))
        manifest += f"  - name: {name}\n    file: patches/{name}.patch\n    reason: {step.reason}\n"
    (fork / "manifest.yaml").write_text(manifest)
    return fork


def _take(step: Step, texts: dict[str, str]) -> dict[str, File | None]:
    """Make `step` in `texts`, and give the files that it changed."""
    for path, old, new in step.replaces:
        texts[path] = texts[path].replace(old, new)
    for source, target in step.moves.items():
        texts[target] = texts.pop(source)
    changed = [*(path for path, _, _ in step.replaces), *step.moves, *step.moves.values()]
    return {path: File(texts[path].encode()) if path in texts else None for path in changed}
