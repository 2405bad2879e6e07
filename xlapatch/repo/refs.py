from xlapatch.repo.worktree import branch_being_rebased as branch_being_rebased  # SHIM
from xlapatch.repo.worktree import full_ref as full_ref  # SHIM
from xlapatch.repo.worktree import is_published_apart as is_published_apart  # SHIM
from xlapatch.repo.worktree import only_on as only_on  # SHIM
