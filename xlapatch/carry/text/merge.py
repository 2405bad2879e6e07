from xlapatch.carry.merge import BASE_MARK as BASE_MARK  # SHIM
from xlapatch.carry.merge import END_MARK as END_MARK  # SHIM
from xlapatch.carry.merge import OURS_MARK as OURS_MARK  # SHIM
from xlapatch.carry.merge import THEIRS_MARK as THEIRS_MARK  # SHIM
from xlapatch.carry.merge import markers as markers  # SHIM
from xlapatch.carry.merge import merge as merge  # SHIM
from xlapatch.carry.merge import side_text as side_text  # SHIM
