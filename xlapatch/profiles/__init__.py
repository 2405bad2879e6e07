"""Flag profiles: shell files that are read, never executed."""
