"""Keras on JAX, with a data set that reads slowly while the device computes."""

import os
import time

import numpy as np
from common import FAULT, timed

os.environ["KERAS_BACKEND"] = "jax"
import keras


class Batches(keras.utils.PyDataset):
    batch = np.ones((512, 256), "f"), np.ones((512, 1), "f")

    def __len__(self):
        return 150

    def __getitem__(self, index):
        if FAULT:
            time.sleep(0.03)  # cause: data
        return self.batch


layers = [keras.layers.Dense(width, "relu") for width in (768, 768, 1)]
model = keras.Sequential([keras.Input((256,)), *layers])
model.compile("sgd", "mse")
model.train_on_batch(*Batches.batch)
with timed():
    model.fit(Batches(), verbose=0)
