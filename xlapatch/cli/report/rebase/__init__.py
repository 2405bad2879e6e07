"""What `rebase` prints: a stop, the results to review, the summary at the end, or JSON."""
