"""What runs inside the user's program. This folder goes on its PYTHONPATH, so it holds one module."""
