"""Time a Keras fit with one more callback. Set KERAS_BACKEND to torch or jax."""

import tempfile

import keras
import numpy as np

from profilekit.integrations.keras import ProfilekitCallback

points = np.random.default_rng(0).normal(size=(2000, 16)).astype("float32")
labels = (points.sum(axis=1) > 0).astype("int32")

model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(2)])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

with tempfile.TemporaryDirectory() as folder:
    callbacks = [keras.callbacks.ModelCheckpoint(f"{folder}/model.keras"), ProfilekitCallback()]
    model.fit(points, labels, batch_size=32, epochs=3, validation_split=0.2, verbose=0, callbacks=callbacks)
