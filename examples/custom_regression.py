"""Regression losses that no library ships, on a 64-32 relu network with Adam and a validation split."""

import numpy as np

import lossdsl

LOSSES = {
    "weighted by label": "(label^2 + 1) * (pred - label)^2",
    "MSE and MAE": "0.7*mse() + 0.3*mae()",
    "Huber by min": """
        param delta = 1
        size = abs(pred - label)
        quadratic = min(size, delta)
        quadratic^2/2 + delta*(size - quadratic)
    """,
}

generator = np.random.default_rng(0)
X = generator.normal(size=(3000, 10))
y = 2 * np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * generator.normal(size=3000)

scores = {}
for name, formula in LOSSES.items():
    model = lossdsl.MLP(formula, hidden=(64, 32), activation="relu", optimizer="adam", validation_split=0.2)
    model.fit(X[:2500], y[:2500])
    scores[name] = model.evaluate(X[2500:], y[2500:])
    print(f"{name:18} test R² {scores[name]['r2']:.3f}, best epoch {model.best_epoch_}")
