from xlapatch.source.languages import Language  # SHIM
from xlapatch.source.statements import Statement as Statement  # SHIM
from xlapatch.source.statements import statements as statements  # SHIM
from xlapatch.source.tokens import opening_before as opening_before  # SHIM

Syntax = Language  # SHIM
