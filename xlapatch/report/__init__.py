"""Terminal, JSON, Markdown and HTML."""
