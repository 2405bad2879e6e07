"""Reads and edits a series by hand or through git: `show`, `drop`, `sync` and `send`."""
