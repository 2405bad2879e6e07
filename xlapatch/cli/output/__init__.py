"""The formats that every command prints in: the terminal, Markdown, JUnit and HTML."""
