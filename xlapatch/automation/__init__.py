"""Runs other xlapatch commands as steps, in checkouts of its own."""
