"""Finds a program's reports, and never guesses which of several numbers is meant."""
