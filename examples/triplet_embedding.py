"""One network embeds three arrays, and learns to put rows of the same kind close together."""

import numpy as np

import lossdsl

generator = np.random.default_rng(0)
centres = 2 * np.vstack([np.eye(3), -np.eye(3)])


def draw(kinds):
    """Three features tell the kind; seventeen are noise."""
    signal = centres[kinds] + 0.4 * generator.normal(size=(len(kinds), 3))
    return np.hstack([signal, 3 * generator.normal(size=(len(kinds), 17))])


def nearest_neighbour_accuracy(points, kinds):
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag(np.full(len(points), np.inf))
    return np.mean(kinds[distances.argmin(axis=1)] == kinds)


kinds = generator.integers(6, size=3000)
other_kinds = (kinds + generator.integers(1, 6, size=3000)) % 6
model = lossdsl.MLP("max(norm(anchor - positive) - norm(anchor - negative) + 1, 0)", outputs=4)
model.fit({"anchor": draw(kinds), "positive": draw(kinds), "negative": draw(other_kinds)})

new_kinds = generator.integers(6, size=400)
new_rows = draw(new_kinds)
raw_accuracy = nearest_neighbour_accuracy(new_rows, new_kinds)
embedded_accuracy = nearest_neighbour_accuracy(model.predict(new_rows), new_kinds)
print(f"nearest neighbour has the same kind: {raw_accuracy:.0%} raw, {embedded_accuracy:.0%} embedded")
