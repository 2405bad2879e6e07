"""Carries a series of patches from the commit that it was written for, its base, onto another: the target.

Nothing here prints or touches a work tree. For each patch, `series` takes these steps:

1. `rebuild` turns the patch into whole files at its base.
2. `change` merges those onto the `target` tree, where `history` says that they now are. A text goes through `merge`,
   and the places where both sides edit through `regions`.
3. `suggestion` asks whether upstream took the patch. `candidates` finds the likely commit, and `upstreamed` and `proof`
   show which edits are really there.
4. `checks` looks at the merged result for what cannot compile.

Afterwards `blame` finds the commit that is responsible for a verdict, and those that touched the same code.
"""
