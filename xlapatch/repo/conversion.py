from xlapatch.repo.worktree import as_added as as_added  # SHIM
from xlapatch.repo.worktree import as_checked_out as as_checked_out  # SHIM
