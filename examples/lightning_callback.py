"""Time a Lightning fit with one more callback."""

import tempfile

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from profilekit.integrations.lightning import ProfilekitCallback


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 2))

    def training_step(self, batch, index):
        x, y = batch
        return nn.functional.cross_entropy(self.net(x), y)

    def validation_step(self, batch, index):
        x, y = batch
        self.log("accuracy", (self.net(x).argmax(dim=1) == y).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def loader(size):
    points = torch.randn(size, 16)
    return DataLoader(TensorDataset(points, (points.sum(dim=1) > 0).long()), batch_size=32)


with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        max_epochs=3, default_root_dir=folder, logger=False, callbacks=[ProfilekitCallback()]
    )
    trainer.fit(Classifier(), loader(1600), loader(320))
