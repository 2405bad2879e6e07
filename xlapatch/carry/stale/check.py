from xlapatch.carry.checks.result import check_result  # SHIM

check_names = check_result  # SHIM
