"""Where trials run, and the loop that feeds them from a study."""
