from xlapatch.source.namesakes import doubt_about as doubt_about  # SHIM
