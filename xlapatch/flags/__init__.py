"""XLA's flags as its source defines them at any revision, and the profiles that use them."""
