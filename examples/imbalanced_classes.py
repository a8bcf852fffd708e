"""Rare classes: a weight on the positive class, and a multi-class focal loss. Needs scikit-learn's digits."""

import numpy as np
from sklearn.datasets import load_digits

import lossdsl

generator = np.random.default_rng(0)

X = generator.normal(size=(6000, 4))
y = np.where(X[:, 0] + X[:, 1] + generator.logistic(size=6000) > 4, "fraud", "fine")
recall = {}
for weight in (1, 20):
    model = lossdsl.MLP(
        "-(weight*label*log(pred) + (1 - label)*log(1 - pred))", positive="fraud", metrics=["recall"]
    )
    model.fit(X[:4000], y[:4000], weight=weight)
    recall[weight] = model.evaluate(X[4000:], y[4000:])["recall"]
    print(f"positive weight {weight:2}: finds {recall[weight]:.0%} of the fraud")

pixels, digit = load_digits(return_X_y=True)
is_test = np.arange(len(digit)) % 5 == 0
# Training sees only one in five of the digits 5 to 9.
is_train = ~is_test & ((digit < 5) | (generator.random(len(digit)) < 0.2))
focal = lossdsl.MLP("param gamma = 2; p = pred[label]; -(1 - p)^gamma * log(p)")
focal.fit(pixels[is_train], digit[is_train])
digit_scores = focal.evaluate(pixels[is_test], digit[is_test])
print(f"focal loss, output={focal.output_}: balanced accuracy {digit_scores['balanced_accuracy']:.3f}")
