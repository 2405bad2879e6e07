from xlapatch.repo.objects import is_used as is_used  # SHIM
