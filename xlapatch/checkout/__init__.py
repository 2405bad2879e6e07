"""The work tree: what is applied to it, and changing that safely."""
