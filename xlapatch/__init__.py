"""Keep a series of patches on XLA."""

__version__ = "0.1.0"
