"""Checks a merged patch without a compiler: for names that the target lacks, and for clashes with what it has."""
