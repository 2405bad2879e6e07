"""Carries a series of patches from the commit that it was written for, its base, onto another: the target.

rebuild.py turns each patch into whole files at the base. series.py merges these onto the target, through tree/ and
text/, and gives the verdicts. history/ follows files through the commits between the two, upstreamed/ finds the one
that took a patch, and blame/ the one that broke it. Nothing here prints or touches a work tree.
"""
