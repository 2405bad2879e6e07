"""What the commands print: the terminal, Markdown, JUnit and HTML once, then a module or folder for each command."""
