"""Reports in the files that a program writes."""
