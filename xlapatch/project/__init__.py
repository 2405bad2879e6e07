"""The user's own build: importing its patches, exporting a series to it, and bumping its pin."""
