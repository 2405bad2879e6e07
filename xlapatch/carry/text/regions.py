from xlapatch.carry.regions import Region as Region  # SHIM
from xlapatch.carry.regions import Side as Side  # SHIM
