"""Compiles and builds a patched XLA: `check`, and the quick and full builds. The modules here serve both builds."""
