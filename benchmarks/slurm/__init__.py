"""Searches on a real Slurm cluster of four nodes, and on a simulated one of a thousand."""
