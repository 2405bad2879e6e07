"""Work on a series as a whole: starting, applying, surveying, exporting and rebasing it."""
