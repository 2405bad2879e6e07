from xlapatch.manifest.schema import NAME_PATTERN as NAME_PATTERN  # SHIM
