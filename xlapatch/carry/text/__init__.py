"""Merges one file: three ways, by lists and by tokens."""
