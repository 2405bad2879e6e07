"""Reads the flags that XLA's source defines, sources or reads the profiles that set them, and compares the two."""
