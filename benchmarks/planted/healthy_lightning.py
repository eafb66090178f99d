"""Lightning with nothing wrong."""

import lightning
from common import Batches, mlp, timed
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.optimizer = mlp(768)

    def training_step(self, x):
        loss = self.model(x).square().mean()  # cause: compute, no line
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
    trainer.fit(module, DataLoader(Batches(250), batch_size=None))
