"""Segments small squares in noisy 8 x 8 images with the Dice loss, which spans the whole batch."""

import numpy as np

import lossdsl

generator = np.random.default_rng(0)
masks = np.zeros((2500, 8, 8))
for mask, (top, left) in zip(masks, generator.integers(6, size=(len(masks), 2)), strict=True):
    mask[top : top + 3, left : left + 3] = 1
images = masks + 0.5 * generator.normal(size=masks.shape)

model = lossdsl.MLP("1 - 2*sum(batch_sum(pred*label)) / sum(batch_sum(pred + label))", hidden=(64,))
model.fit(images[:2000], masks[:2000])

found, true = model.predict(images[2000:]) > 0.5, masks[2000:] > 0.5
dice = 2 * (found & true).sum() / (found.sum() + true.sum())
print(f"output={model.output_}, Dice on new images: {dice:.3f}")
