"""Turns patch files, commits and other tools' lists into entries of a manifest."""
