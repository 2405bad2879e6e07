"""The full build: jaxlib's wheels, made by JAX's own build.py and Bazel."""
