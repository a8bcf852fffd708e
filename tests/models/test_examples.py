import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_robust_losses_shrug_off_outliers():
    rmse = run("robust_regression")["test_rmse"]
    assert all(value < 4.2 for (labels, _), value in rmse.items() if labels == "clean")
    for robust in ("absolute error", "pseudo-Huber"):
        assert rmse["outliers", robust] < 0.5 * rmse["outliers", "squared error"]


def test_custom_regression_losses_fit():
    scores = run("custom_regression")["scores"]
    assert len(scores) == 3
    assert all(score["r2"] > 0.93 for score in scores.values())


def test_weights_and_focal_loss_find_rare_classes():
    result = run("imbalanced_classes")
    assert result["recall"][20] > result["recall"][1] + 0.4
    assert result["focal"].output_ == "softmax"
    assert result["digit_scores"]["balanced_accuracy"] > 0.88


def test_lbfgs_finishes_what_adam_began():
    result = run("full_batch_lbfgs")
    assert result["after_lbfgs"]["loss"] < 0.1 * result["after_adam"]["loss"]
    assert result["after_lbfgs"]["accuracy"] > 0.99


def test_l1_penalty_selects_features():
    used = run("sparse_weights")["features_used"]
    assert used[0.03] == [3, 7]
    assert len(used[0]) == 20


def test_costly_ratings_are_predicted_better():
    error = run("costly_ratings")["error_on_high"]
    assert error["costly"] < 0.75 * error["plain"]


def test_dice_segments_masks():
    result = run("dice_masks")
    assert result["model"].output_ == "sigmoid"
    assert result["dice"] > 0.9


def test_triplets_separate_kinds():
    result = run("triplet_embedding")
    assert result["embedded_accuracy"] > max(0.95, result["raw_accuracy"] + 0.15)


def test_quantiles_give_calibrated_intervals():
    result = run("prediction_intervals")
    assert result["coverage"] == pytest.approx(0.8, abs=0.04)
    # The true widths are 2.563 standard deviations: 23 and 105.
    assert result["width"]["x < 2"] == pytest.approx(23, rel=0.25)
    assert result["width"]["x > 8"] == pytest.approx(105, rel=0.15)


def test_exposure_gives_a_rate():
    result = run("counts_with_exposure")
    assert result["model"].output_ == "exp"
    assert result["rate_error"] < 0.1


def test_censoring_removes_the_bias():
    result = run("censored_durations")
    assert abs(result["bias"]["aware"]) < 0.06
    assert result["bias"]["naive"] < -0.3
    assert result["sigma"] == pytest.approx(0.5, abs=0.05)
