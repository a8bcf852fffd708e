"""How many loaves to bake, when a missed sale costs more than a leftover. Needs `pip install lightgbm`."""

import lightgbm
import numpy as np

import lossdsl

generator = np.random.default_rng(0)
weekday, temperature = generator.integers(0, 7, 6000), generator.normal(15, 8, 6000)
X = np.column_stack([weekday, temperature])
demand = generator.gamma(12, (200 + 150 * (weekday >= 5) - 3 * temperature) / 12)
train, test = slice(0, 5000), slice(5000, None)

# A leftover costs its ingredients. A missed sale costs the margin, and a long queue of them costs goodwill.
cost = lossdsl.compile("""
    short = relu(label - pred)
    0.4*relu(pred - label) + 2*short + 0.01*short^2
""")
objective = cost.to_lightgbm()
start = np.full(5000, objective.initial_score(demand[train]))
settings = {"num_leaves": 8, "verbose": -1}
data = lightgbm.Dataset(X[train], demand[train], init_score=start)
booster = lightgbm.train({"objective": objective, **settings}, data)
usual = lightgbm.train({"objective": "l2", **settings}, lightgbm.Dataset(X[train], demand[train]))

costs = {
    "formula": cost(objective.predict(booster, X[test]), demand[test]),
    "squared error": cost(usual.predict(X[test]), demand[test]),
}
for name, value in costs.items():
    print(f"trained on the {name}: {value:.2f} a day")
