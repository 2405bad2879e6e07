"""Merges a patch's change onto a tree: its files, and the functions that have moved."""
