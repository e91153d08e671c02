"""What a library gets that starts a worker's main program again.

`multiprocessing` knows by this module's name to leave it out of the processes that it spawns.
"""

import sys

if __name__ == "__main__":
    sys.exit(
        "A library has started the main program again, but a function's trial has none. "
        'Have it spawn its processes (in Lightning: strategy="ddp_spawn"), or run the script as a `command`.'
    )
