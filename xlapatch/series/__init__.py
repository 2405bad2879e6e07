"""Work on a series as a whole: starting, importing, applying, saving, surveying, exporting and rebasing it."""
