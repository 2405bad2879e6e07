"""Merging, moves, verdicts and blame. Nothing here prints or touches a work tree."""
