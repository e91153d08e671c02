"""Hydra with Lightning, which logs to a CSV file."""

import hydra
import lightning as L
import torch
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg
        width = cfg.model.width
        self.net = nn.Sequential(nn.Linear(10, width), nn.ReLU(), nn.Linear(width, 2))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val/loss", nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return hydra.utils.instantiate(self.cfg.optimizer, self.parameters())


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    L.seed_everything(cfg.seed)
    x = torch.randn(1500, 10)
    y = (x[:, 0] * x[:, 1] + x[:, 2] + 0.3 * torch.randn(1500) > 0).long()
    output = HydraConfig.get().runtime.output_dir
    trainer = L.Trainer(
        **cfg.trainer,
        logger=CSVLogger(output),
        callbacks=[ModelCheckpoint(output, "best", monitor="val/loss")],
    )
    trainer.fit(
        Classifier(cfg),
        DataLoader(TensorDataset(x[:1000], y[:1000]), cfg.data.batch_size, shuffle=True),
        DataLoader(TensorDataset(x[1000:], y[1000:]), 500),
    )


if __name__ == "__main__":
    main()
