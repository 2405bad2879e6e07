"""Moves a series to a new base."""
