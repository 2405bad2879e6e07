"""The small upstream and series that `xlapatch demo` writes."""
