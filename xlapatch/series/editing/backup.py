from xlapatch.series.write import IGNORE_ALL as IGNORE_ALL  # SHIM
from xlapatch.series.write import IGNORE_FILE as IGNORE_FILE  # SHIM
from xlapatch.series.write import _back_up
from xlapatch.series.write import backups_of as backups_of  # SHIM
from xlapatch.series.write import next_backup as next_backup  # SHIM

back_up = _back_up  # SHIM
