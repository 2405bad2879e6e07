"""What `check` and the quick build share: the compiler, the wheel, third-party headers and the cache of objects."""
