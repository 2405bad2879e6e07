from xlapatch.carry.checks.rewrite import replay_renames as replay_renames  # SHIM
