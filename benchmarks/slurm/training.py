"""A training that only sleeps: ten epochs, each of SLOWER times 0.5 to 5 s, by the width."""

import math
import os
import sys
import time

EPOCHS = 10


def train(lr: float, width: int, dropout: float) -> float:
    """For each epoch, it adds the start, the end and the loss to the file that LEDGER names."""
    floor = 0.2 * (math.log10(lr) + 2.5) ** 2 + 0.05 * math.log2(width / 160) ** 2 + 2 * (dropout - 0.2) ** 2
    for epoch in range(1, EPOCHS + 1):
        started = time.time()
        time.sleep(width / 100 * float(os.environ["SLOWER"]))
        loss = 0.1 + floor + 1 / epoch**2
        with open(os.environ["LEDGER"], "a") as ledger:  # noqa: PTH123
            print(started, time.time(), epoch, loss, file=ledger)
        print(f"epoch={epoch} loss={loss}", flush=True)
    return loss


if __name__ == "__main__":
    train(float(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
