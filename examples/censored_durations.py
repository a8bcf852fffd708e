"""Lifetimes of which many outlast the study: a log-normal likelihood with a learned spread."""

import numpy as np

import lossdsl

CENSORED = """
    learn log_sigma = 0
    z = (log(label) - pred) / exp(log_sigma)
    where(ended, z^2/2 + log_sigma, -log(1 - normal_cdf(z)))
"""

generator = np.random.default_rng(0)
X = generator.normal(size=(4000, 3))
true_log_median = 6 + 0.8 * X[:, 0] - 0.4 * np.abs(X[:, 1])
lifetime = np.exp(true_log_median + 0.5 * generator.normal(size=4000))
follow_up = generator.uniform(50, 800, size=4000)
days, ended = np.minimum(lifetime, follow_up), lifetime < follow_up

aware = lossdsl.MLP(CENSORED).fit(X, days, ended=ended)
naive = lossdsl.MLP("(pred - log(label))^2").fit(X, days)

sigma = np.exp(aware.learned_["log_sigma"])
bias = {
    name: np.mean(model.predict(X) - true_log_median)
    for name, model in {"aware": aware, "naive": naive}.items()
}
print(f"{1 - ended.mean():.0%} censored; sigma {sigma:.2f} (true 0.50)")
print(f"bias of the log median: {bias['aware']:+.2f}, and {bias['naive']:+.2f} when censoring is ignored")
