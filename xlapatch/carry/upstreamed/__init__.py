"""Decides whether upstream took a patch, and in which commit."""
