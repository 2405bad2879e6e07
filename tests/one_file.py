"""Carries an edit of one file onto another version of it, with no repository."""

from xlapatch.carry.suggestion import judge
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import RebuiltChange, RebuiltPatch
from xlapatch.system.trees import File, FileChange, Overlay


class _Nothing:
    def get(self, path):
        return None

    def files_under(self, folder):
        return iter(())


def carry(path, base, ours, theirs):
    written = RebuiltPatch(None, None, 1, RebuiltChange((FileChange(path, path, File(base), File(ours)),)))
    return judge(written, TargetTree(Overlay(_Nothing(), {path: File(theirs)}), None)).attempt
