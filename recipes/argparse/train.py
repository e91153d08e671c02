"""PyTorch with argparse. It prints its scores, and saves its best model."""

import argparse
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.003, help="the learning rate")
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--hidden-size", type=int, default=32)
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--no-shuffle", action="store_true", help="keep the rows in order")
parser.add_argument("--output-dir", type=Path, default=Path("output"))
args = parser.parse_args()

torch.manual_seed(0)
x = torch.randn(1500, 10)
y = (x[:, 0] * x[:, 1] + x[:, 2] + 0.3 * torch.randn(1500) > 0).long()
rows = torch.utils.data.TensorDataset(x[:1000], y[:1000])
loader = torch.utils.data.DataLoader(rows, args.batch_size, shuffle=not args.no_shuffle)
model = nn.Sequential(
    nn.Linear(10, args.hidden_size), nn.ReLU(), nn.Dropout(args.dropout), nn.Linear(args.hidden_size, 2)
)
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
args.output_dir.mkdir(parents=True, exist_ok=True)

best = float("inf")
for epoch in range(1, args.epochs + 1):
    model.train()
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        logits = model(x[1000:])
    val_loss = nn.functional.cross_entropy(logits, y[1000:]).item()
    acc = (logits.argmax(1) == y[1000:]).float().mean().item()
    print(
        f"Epoch {epoch}/{args.epochs} | train loss {loss:.4f} | val loss {val_loss:.4f} | val acc {acc:.3f}"
    )
    if val_loss < best:
        best = val_loss
        torch.save({"model": model.state_dict(), "val_loss": val_loss}, args.output_dir / "best.pt")
