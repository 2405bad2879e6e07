"""What `status` prints, in each of its forms."""
