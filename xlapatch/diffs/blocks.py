from xlapatch.source.outline import Address as Address  # SHIM
from xlapatch.source.outline import address_of as address_of  # SHIM
from xlapatch.source.outline import head_at as head_at  # SHIM
from xlapatch.source.outline import heads_like as heads_like  # SHIM
from xlapatch.source.outline import indent_of as indent_of  # SHIM
from xlapatch.source.outline import is_surrounding as is_surrounding  # SHIM
