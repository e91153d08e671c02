"""Learns a script's options without training, and drafts its space file."""
