"""Bounds on input, far above real use. docs/manifest.md lists them."""

MIB = 1024 * 1024

PATCH_BYTES = 64 * MIB
PATCH_LINES = 2_000_000
PATCH_HUNKS = 100_000
BINARY_FILE_BYTES = 256 * MIB
SOURCE_BYTES = 2 * MIB  # A larger text is data. It is merged, but not searched for its names or its tokens.
SERIES_LENGTH = 10_000
MANIFEST_BYTES = 8 * MIB
YAML_DEPTH = 20
YAML_ALIASES = 1_000
