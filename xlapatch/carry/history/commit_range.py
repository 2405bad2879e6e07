from xlapatch.carry.history import CommitRange as CommitRange  # SHIM
from xlapatch.carry.history import FileVersion as FileVersion  # SHIM
