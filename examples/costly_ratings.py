"""Ratings from 1 to 5, where an error on a high rating costs more than one on a low rating."""

import numpy as np

import lossdsl

generator = np.random.default_rng(0)
X = generator.normal(size=(4000, 6))
rating = np.clip(np.round(3 + X[:, 0] - 0.5 * X[:, 1] ** 2 + generator.normal(size=4000)), 1, 5)
train, test = slice(3000), slice(3000, None)

error_on_high = {}
for name, formula in {"plain": "mse", "costly": "where(label >= 4, 5, 1) * (pred - label)^2"}.items():
    errors = lossdsl.MLP(formula).fit(X[train], rating[train]).predict(X[test]) - rating[test]
    error_on_high[name] = np.abs(errors[rating[test] >= 4]).mean()
    print(
        f"{name:6}: mean error {error_on_high[name]:.2f} on 4 and 5 stars, {np.abs(errors).mean():.2f} on all"
    )
