"""Lightning with slow storage."""

import time

import lightning
from common import FAULT, Batches, mlp, timed
from torch.utils.data import DataLoader


class Remote(Batches):
    def __getitem__(self, index):
        time.sleep(0.012 * FAULT)  # cause: data
        return super().__getitem__(index)


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.optimizer = mlp(768)

    def training_step(self, x):
        loss = self.model(x).square().mean()
        return loss

    def configure_optimizers(self):
        return self.optimizer


quiet = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
trainer, module = lightning.Trainer(max_epochs=1, **quiet), Module()
with timed():
    trainer.fit(module, DataLoader(Remote(150), batch_size=None))
