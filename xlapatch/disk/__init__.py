"""Reading folders, and changing them all or nothing."""
