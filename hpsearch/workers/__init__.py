"""Where trials run: launchers, the pool of workers, and their messages."""
