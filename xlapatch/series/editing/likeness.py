from xlapatch.series.likeness import Edits as Edits  # SHIM
from xlapatch.series.likeness import edits_of_patch as edits_of_patch  # SHIM
from xlapatch.series.likeness import is_mostly_in as is_mostly_in  # SHIM
from xlapatch.series.likeness import reverse as reverse  # SHIM
from xlapatch.series.likeness import shared as shared  # SHIM
