from xlapatch.series.apply import DoesNotCarry as DoesNotCarry  # SHIM
from xlapatch.series.apply import prepare as prepare  # SHIM
from xlapatch.series.apply import stops as stops  # SHIM
