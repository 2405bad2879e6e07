from xlapatch.carry.change import carry_change as carry_change  # SHIM
