"""Writes a series in forms that other tools apply."""
