"""The sharding regression suite.

The modules here run in xlapatch's own process and never import JAX; `runner.run_suite` is the way in. The
subpackages run in a worker, under the Python whose jaxlib is being tested. That Python is lent this package and
pytest, so they may import nothing else but JAX, NumPy and the standard library.
"""
