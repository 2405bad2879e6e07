"""Names the commits that are responsible for a verdict, and the patch that wrote a line."""
