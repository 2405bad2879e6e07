"""The quick check: compiles the files that a series touches, and runs its pass tests and XLA's own tests."""
