"""Finds the upstream commit that broke a command, and the patches that it takes to break it."""
