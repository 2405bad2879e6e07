from xlapatch.diffs.read import invisible_characters as invisible_characters  # SHIM
