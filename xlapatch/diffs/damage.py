from xlapatch.diffs.place import place_checked as place_checked  # SHIM
