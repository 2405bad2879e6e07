from xlapatch.series.entries import absorbing as absorbing  # SHIM
from xlapatch.series.entries import relinked as relinked  # SHIM
