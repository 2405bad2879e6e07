"""The process that runs cases, under the Python whose jaxlib is being tested."""
