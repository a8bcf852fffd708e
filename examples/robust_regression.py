"""Three losses on Boston Housing, with clean labels and with outliers among them."""

from pathlib import Path

import numpy as np

import lossdsl

LOSSES = {
    "squared error": "(pred - label)^2",
    "absolute error": "abs(pred - label)",
    "pseudo-Huber": "param delta = 1; (sqrt(1 + ((pred - label)/delta)^2) - 1) * delta^2",
}

table = np.loadtxt(Path(__file__).parent / "data" / "boston_housing.csv", delimiter=",", skiprows=1)
is_test = np.arange(len(table)) % 5 == 0
mean, spread = table[~is_test].mean(axis=0), table[~is_test].std(axis=0)
table = (table - mean) / spread
X, y = table[:, :-1], table[:, -1]

# One training label in ten is wrong by ten standard deviations.
corrupted = y + 10 * (np.random.default_rng(0).random(len(y)) < 0.1)

test_rmse = {}
for labels_name, labels in {"clean": y, "outliers": corrupted}.items():
    for loss_name, formula in LOSSES.items():
        model = lossdsl.MLP(
            formula, hidden=(14,), activation="tanh", optimizer="rmsprop", batch_size=60,
            epochs=200, validation_split=0,
        )  # fmt: skip
        model.fit(X[~is_test], labels[~is_test])
        rmse = model.evaluate(X[is_test], y[is_test])["rmse"] * spread[-1]
        test_rmse[labels_name, loss_name] = rmse
        print(f"{labels_name:9} {loss_name:15} test RMSE {rmse:5.2f} thousand dollars")
