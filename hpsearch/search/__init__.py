"""The search: its loop, its budget, and the methods that draw and stop trials."""
