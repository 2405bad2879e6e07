"""Lists the commits between two revisions, and follows each file's versions and moves through them."""
