from xlapatch.source.outline import Scope as Scope  # SHIM
from xlapatch.source.outline import last_word as last_word  # SHIM
from xlapatch.source.outline import scope_at as scope_at  # SHIM
from xlapatch.source.outline import scope_of as scope_of  # SHIM
from xlapatch.source.outline import scopes_named as scopes_named  # SHIM
