"""What `nightly` prints and writes, in each of its forms."""
