"""Saves before each report, and goes on from what it saved."""

import argparse
import json
import signal
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float)
parser.add_argument("--kind")
parser.add_argument("--depth", type=int, default=0)
parser.add_argument("--out", type=Path)
given = parser.parse_args()

saved = given.out / "state.json"
epochs = json.loads(saved.read_text())["epochs"] if saved.exists() else []
for epoch in range(len(epochs) + 1, 7):
    epochs.append(epoch)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    saved.write_text(json.dumps({"rate": given.rate, "epochs": epochs}))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    print(f"epoch={epoch} val_loss={(given.rate - 0.3) ** 2 + given.depth / 50 + 1 / epoch}", flush=True)
    time.sleep(0.05)
