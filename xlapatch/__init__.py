"""Keep a series of patches on XLA."""

__version__ = "0.3.0"
