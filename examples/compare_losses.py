"""Which loss prices Boston's houses best, if asking too little costs three times as much as too much?"""

from pathlib import Path

import lossdsl
from lossdsl.data import read_table

COST = "where(pred < label, 3, 1)*abs(pred - label)"

houses = read_table(Path(__file__).parent / "data" / "boston_housing.csv")
result = lossdsl.sweep(
    ["mse", "huber", "quantile"],
    houses,
    "medv",
    grid={"delta": [1, 4], "q": [0.25, 0.5, 0.75, 0.9]},
    settings={"hidden": [(16,), (64, 32)]},
    metric=COST,
    checkpoint=False,
)
print(result)
print("The first three houses:", result.model.predict(houses)[:3])
