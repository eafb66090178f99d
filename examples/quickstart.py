"""Trains a small classifier with numpy for about ten seconds, and shows where the time goes."""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # threads only slow matrices this small

import numpy as np

import profilekit
from profilekit import Stat, track

EPOCHS, BATCH, SIDE, CLASSES = 8, 64, 24, 10
rng = np.random.default_rng(0)
shapes = rng.normal(size=(CLASSES, SIDE, SIDE))
weights = [rng.normal(0, 0.03, (SIDE * SIDE, 48)), rng.normal(0, 0.03, (48, CLASSES))]


class Loader:
    """Batches of noisy pictures, each shifted a little."""

    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return self.batches

    def __iter__(self):
        for _ in range(self.batches):
            labels = rng.integers(CLASSES, size=BATCH)
            pictures = [np.roll(shapes[label], rng.integers(-1, 2, 2), (0, 1)) for label in labels]
            yield np.reshape(pictures, (BATCH, -1)) + rng.normal(0, 3, (BATCH, SIDE * SIDE)), labels


def predict(x):
    hidden = np.maximum(x @ weights[0], 0)
    scores = hidden @ weights[1]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


@track(Stat.TRAIN_STEP)  # each finished call is one step
def train_step(x, labels):
    hidden, probabilities = predict(x)
    error = (probabilities - np.eye(CLASSES)[labels]) / BATCH
    gradients = [x.T @ ((error @ weights[1].T) * (hidden > 0)), hidden.T @ error]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight -= 0.01 * gradient
    return -np.log(probabilities[np.arange(BATCH), labels]).mean()


train_loader, validation_loader = Loader(400), Loader(60)
profilekit.start(epochs=EPOCHS, steps_per_epoch=len(train_loader))  # the plan is what gives an ETA

with tempfile.TemporaryDirectory() as folder:
    for _ in range(EPOCHS):
        for x, labels in profilekit.iterate(train_loader):  # times the wait for each batch
            profilekit.record(Stat.LOSS, train_step(x, labels))
            profilekit.count(samples=len(x))
        with track(Stat.EVAL):
            hits = [predict(x)[1].argmax(axis=1) == labels for x, labels in validation_loader]
        with track(Stat.CHECKPOINT):
            np.savez_compressed(Path(folder, "model.npz"), *weights)

print(f"accuracy {np.mean(hits):.0%}")
