from xlapatch.carry.blame import owner_of as owner_of  # SHIM
from xlapatch.carry.blame import touching as touching  # SHIM
