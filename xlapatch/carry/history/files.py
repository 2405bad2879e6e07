from xlapatch.carry.history import FileHistories as FileHistories  # SHIM
