"""What tells people about a search: the trackers, and the HTML report."""
