from xlapatch.system.folder import locked as locked  # SHIM
