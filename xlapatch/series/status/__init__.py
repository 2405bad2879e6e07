"""Finds what upstream did to each patch of a series."""
