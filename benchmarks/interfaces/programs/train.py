"""A training script that trains nothing."""

import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.03)
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--batch-size", type=int, default=64)
options = parser.parse_args()
for epoch in range(1, 4):
    val_loss = (options.lr - 0.05) ** 2 + 1 / epoch
    print(f"epoch {epoch} val_loss {val_loss:.4f}")
