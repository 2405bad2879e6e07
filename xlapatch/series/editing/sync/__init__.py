"""Makes a series equal to a branch: reads its commits, pairs them with the entries, and plans the new series."""
