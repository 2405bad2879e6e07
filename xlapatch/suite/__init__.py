"""The sharding regression suite.

`runner.run_suite` is the way in. It and the other modules here, but for `hlo`, run in xlapatch's own process and never
import JAX. The subpackages run in a worker, under the Python whose jaxlib is being tested. That Python is lent this
package and pytest, so they may import nothing else but JAX, NumPy and the standard library.
"""
