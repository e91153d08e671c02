"""A script that reads a YAML file, and writes its scores to results.json when it ends."""

import argparse
import json
from pathlib import Path

import torch
import yaml
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--config", type=Path, required=True)
config = yaml.safe_load(parser.parse_args().config.read_text())

torch.manual_seed(config["seed"])
x = torch.randn(1500, 10)
y = x[:, :1] * x[:, 1:2] + x[:, 2:3] + 0.3 * torch.randn(1500, 1)
width = config["model"]["hidden_dim"]
model = nn.Sequential(nn.Linear(10, width), nn.Tanh(), nn.Linear(width, 1))
optimizer = torch.optim.SGD(model.parameters(), **config["optimizer"])
for _ in range(config["steps"]):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x[:1000]), y[:1000])
    loss.backward()
    optimizer.step()

with torch.no_grad():
    error = nn.functional.mse_loss(model(x[1000:]), y[1000:])
results = {"train_rmse": loss.sqrt().item(), "val_rmse": error.sqrt().item()}
output = Path(config["output_dir"])
output.mkdir(parents=True, exist_ok=True)
torch.save(model.state_dict(), output / "model.pt")
(output / "results.json").write_text(json.dumps(results, indent=2))
