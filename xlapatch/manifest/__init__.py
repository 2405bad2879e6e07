"""The manifest: its schema, loading it, and editing it in place."""
