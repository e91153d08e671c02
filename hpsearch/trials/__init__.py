"""The interface of a kind of trial, and the two kinds that run the user's own code."""
