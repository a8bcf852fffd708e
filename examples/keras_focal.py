"""Finds a rare mark in noisy images with focal loss and a small Keras network, then saves and reloads it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np

import lossdsl

keras.utils.set_random_seed(0)
generator = np.random.default_rng(0)
labels = (generator.random(2500) < 0.08).astype("float32")
images = 0.3 * generator.normal(size=(len(labels), 10, 10, 1)).astype("float32")
for image, label, (top, left) in zip(
    images, labels, generator.integers(8, size=(len(labels), 2)), strict=True
):
    image[top : top + 3, left : left + 3] += label

# As the paper prints it, with no epsilon. The network gives raw scores, and the formula sees their sigmoid.
focal = lossdsl.compile(
    "-alpha*label*(1 - pred)^gamma*log(pred) - (1 - alpha)*(1 - label)*pred^gamma*log(1 - pred)",
    output="sigmoid",
    alpha=0.75,
    gamma=2,
)

layers = keras.layers
model = keras.Sequential(
    [
        keras.Input((10, 10, 1)),
        layers.Conv2D(8, 3, activation="relu"),
        layers.GlobalMaxPooling2D(),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.Adam(0.02), focal.to_keras())
model.fit(images[:2000], labels[:2000], batch_size=64, epochs=4, verbose=0)
loss_before_saving = model.evaluate(images[2000:], labels[2000:], verbose=0)

with TemporaryDirectory() as folder:
    model.save(Path(folder) / "marks.keras")
    # In a new process, `import lossdsl.adapters.keras` comes first: it tells Keras of the loss's class.
    reloaded = keras.saving.load_model(Path(folder) / "marks.keras")
loss_after_reloading = reloaded.evaluate(images[2000:], labels[2000:], verbose=0)

found, true = reloaded.predict(images[2000:], verbose=0)[:, 0] > 0, labels[2000:] > 0
recall, precision = found[true].mean(), true[found].mean()
print(f"recall {recall:.2f}, precision {precision:.2f}")
print(f"test loss {loss_before_saving:.5f}, and {loss_after_reloading:.5f} after reloading")
