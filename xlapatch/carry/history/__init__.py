"""The commits between two revisions, and each file's versions and moves along them."""
