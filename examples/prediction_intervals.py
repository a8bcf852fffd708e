"""Three quantiles from one network give an 80% interval that widens with the noise."""

import numpy as np

import lossdsl

generator = np.random.default_rng(0)
x = generator.uniform(0, 10, size=6000)
y = 100 * np.sin(x) + (5 + 4 * x) * generator.normal(size=6000)

model = lossdsl.MLP("q = [0.1, 0.5, 0.9]; r = label - pred; max(q*r, (q - 1)*r)").fit(x[:4000], y[:4000])

x_new, y_new = x[4000:], y[4000:]
low, median, high = model.predict(x_new).T
coverage = np.mean((low <= y_new) & (y_new <= high))
width = {"x < 2": (high - low)[x_new < 2].mean(), "x > 8": (high - low)[x_new > 8].mean()}
print(
    f"coverage {coverage:.1%}; mean width {width['x < 2']:.0f} where x < 2, {width['x > 8']:.0f} where x > 8"
)
