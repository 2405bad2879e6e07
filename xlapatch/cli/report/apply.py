from xlapatch.cli.apply import patches_json as patches_json  # SHIM
from xlapatch.cli.apply import show_as as show_as  # SHIM
from xlapatch.cli.apply import show_patches as show_patches  # SHIM
from xlapatch.cli.apply import show_refusal as show_refusal  # SHIM
