"""Works on a series as a whole: loads it, applies it, surveys it, and changes it through the one writer in `write`."""
