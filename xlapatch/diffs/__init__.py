"""Patch files: read every dialect, write one."""
