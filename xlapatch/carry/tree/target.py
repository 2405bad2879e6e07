from xlapatch.carry.target import TargetTree as TargetTree  # SHIM
