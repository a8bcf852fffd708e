import runpy
from pathlib import Path


def test_the_quantile_that_matches_the_costs_wins():
    result = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compare_losses.py"))["result"]
    # Costs of 3 to 1 are least at the quantile 3/4.
    assert (result.best.loss, result.best.inputs) == ("quantile", {"q": 0.75})
