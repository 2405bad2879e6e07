from xlapatch.system.folder import is_leftover as is_leftover  # SHIM
