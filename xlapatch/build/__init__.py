"""Builds jaxlib from a patched checkout, keeps the wheels, and installs them."""
