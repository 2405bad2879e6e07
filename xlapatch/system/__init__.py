"""Files, locks, stored JSON, the cache and processes. Nothing here knows of XLA or of git."""
