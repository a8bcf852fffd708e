"""Claims per year from policies that ran for different times: a column serves as a per-row input."""

import numpy as np
import polars as pl

import lossdsl

generator = np.random.default_rng(0)
age = generator.uniform(18, 80, size=20_000)
area = generator.choice(["city", "town", "country"], size=20_000)
years = generator.uniform(0.1, 5, size=20_000)
true_rate = (0.1 + 0.5 * np.exp(-(age - 18) / 10)) * np.where(area == "city", 2, 1)
policies = pl.DataFrame(
    {"age": age, "area": area, "years": years, "claims": generator.poisson(true_rate * years)}
)

model = lossdsl.MLP("expected = pred*exposure; expected - label*log(expected)")
model.fit(policies, "claims", exposure="years")

rate = model.predict(policies.select("age", "area"))
rate_error = np.mean(np.abs(rate / true_rate - 1))
print(f"output={model.output_}; the yearly rate is off by {rate_error:.1%} on average")
