"""DistributedDataParallel under torchrun. Rank 0 prints the score of all ranks, and saves the model."""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--weight_decay", type=float, default=0.01)
    parser.add_argument("--batch_size", type=int, default=32, help="for each rank")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--save_dir", required=True)
    args = parser.parse_args()

    torch.manual_seed(0)
    x = torch.randn(1500, 10)
    y = (x[:, 0] * x[:, 1] + x[:, 2] + 0.3 * torch.randn(1500) > 0).long()
    net = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 2))
    # Before the process group exists: what the first optimizer imports would keep hold of it for good.
    optimizer = torch.optim.AdamW(net.parameters(), lr=args.lr, weight_decay=args.weight_decay)
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    model = nn.parallel.DistributedDataParallel(net)

    best = float("inf")
    for epoch in range(1, args.epochs + 1):
        for rows in torch.randperm(1000)[rank::world].split(args.batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            total = nn.functional.cross_entropy(net(x[1000 + rank :: world]), y[1000 + rank :: world])
        dist.all_reduce(total)
        val_loss = total.item() / world
        if rank == 0:
            print(f"epoch={epoch} val_loss={val_loss:.4f}")
            if val_loss < best:
                best = val_loss
                Path(args.save_dir).mkdir(parents=True, exist_ok=True)
                torch.save({"model": net.state_dict(), "val_loss": val_loss}, Path(args.save_dir, "best.pt"))
    del model  # It holds the group too. Gloo's threads can abort a Python that exits while they still run.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
