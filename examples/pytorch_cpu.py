"""Trains a small convolutional network on the CPU, through a DataLoader with workers.

Send it SIGTERM, or press Ctrl-C, to see the totals of a run that is cut short.
"""

import argparse
import enum
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import profilekit
from profilekit import Stat, track


class Mine(enum.Enum):
    BLUR = "Blur"
    ACCURACY = "Accuracy"


class Stripes(Dataset):
    """Noisy pictures of stripes, to be sorted by their width."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    @track  # sections in workers reach the totals as background rows
    def __getitem__(self, index):
        label = index % 4
        picture = torch.sin(torch.arange(32) * (label + 1) / 3).expand(1, 32, 32) + 3 * torch.randn(1, 32, 32)
        with track(Mine.BLUR):
            return nn.functional.avg_pool2d(picture, 3, stride=1), label


@track(Stat.TRAIN_STEP)
def train_step(model, optimizer, x, labels):
    with track(Stat.FORWARD):
        loss = nn.functional.cross_entropy(model(x), labels)
    with track(Stat.BACKWARD):
        loss.backward()
    with track(Stat.OPTIMIZER):
        optimizer.step()
        optimizer.zero_grad()
    return loss


@track(Stat.EVAL)
@torch.no_grad()
def validate(model, loader):
    hits = [model(x).argmax(1) == labels for x, labels in profilekit.iterate(loader)]
    profilekit.record(Mine.ACCURACY, torch.cat(hits).float().mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-3)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # leave the other cores to the workers
    model = nn.Sequential(
        nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * 13 * 13, 4)
    )
    optimizer = torch.optim.Adam(model.parameters(), arguments.lr)
    loader = DataLoader(Stripes(6400), batch_size=32, shuffle=True, num_workers=2, persistent_workers=True)

    profilekit.start(epochs=arguments.epochs, steps_per_epoch=len(loader), config=arguments)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(arguments.epochs):
            for x, labels in profilekit.iterate(loader):
                profilekit.record(Stat.LOSS, train_step(model, optimizer, x, labels))
                profilekit.count(samples=len(x))
            validate(model, DataLoader(Stripes(640), batch_size=64))
            with track(Stat.CHECKPOINT):
                state = {"model": model.state_dict(), "profile": profilekit.state_dict()}
                torch.save(state, Path(folder, "checkpoint.pt"))


if __name__ == "__main__":
    main()
