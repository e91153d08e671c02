"""What a function and a command share, and how the user's files are imported."""
