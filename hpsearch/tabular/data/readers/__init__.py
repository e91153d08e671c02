"""Files, queries and frames, as named columns of cells. Nothing here decides what a cell means."""
