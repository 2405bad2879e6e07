from xlapatch.cli.output.rule import as_json as as_json  # SHIM
from xlapatch.cli.output.rule import show as show  # SHIM
