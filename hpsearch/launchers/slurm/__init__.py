"""Workers in Slurm jobs, which share only a folder with the command. docs/architecture.md has the design."""
