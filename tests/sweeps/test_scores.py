"""Each score against a cross-validation loop written here, on tables that are really cut."""

import numpy as np
import pytest
from scipy.special import logit
from sklearn import metrics

import lossdsl
from lossdsl import MLP, InputError

QUICK = {"hidden": (8,), "epochs": 15}


def by_hand(result, loss, X, y, score, weights=None, make=MLP, settings=QUICK, **inputs):
    """`score` takes the fitted model and the mask of the held-out rows."""
    scores = []
    for fold in range(result.folds.max() + 1):
        held, kept = result.folds == fold, result.folds != fold
        own = {name: x[kept] if np.shape(x) == kept.shape else x for name, x in inputs.items()}
        model = make(loss, **settings).fit(
            X[kept], y[kept], None if weights is None else weights[kept], **own
        )
        scores.append(score(model, held))
    return pytest.approx(scores, rel=1e-9)


def test_scores_mean_spread_and_order(sweep, table):
    X, y = table.X, table.y
    result = sweep(["mse", "huber", "quantile"], X, y, grid={"delta": [0.5, 2], "q": [0.1, 0.8]})
    assert result.metric == "rmse" and len(result) == 5
    for trial in result:
        rmse = lambda model, held: metrics.root_mean_squared_error(y[held], model.predict(X[held]))  # noqa: E731
        assert trial.fold_scores == by_hand(result, trial.loss, X, y, rmse, **trial.inputs)
        assert trial.score == pytest.approx(np.mean(trial.fold_scores))
        assert trial.spread == pytest.approx(np.std(trial.fold_scores, ddof=1))
    assert [trial.score for trial in result] == sorted(trial.score for trial in result)
    assert result.trials[-1].inputs == {"q": 0.1}


def test_weights_and_row_inputs_reach_the_loss_and_the_metric(sweep, table):
    X, y, w = table.X, table.y, table.weights
    cost, size = np.linspace(1, 5, len(y)), np.linspace(2, 1, len(y))
    result = sweep(
        ["size*abs(pred - label)", "mse"],
        X.assign(price=cost, w=w, y=y),
        "y",
        inputs={"cost": "price", "size": size, "k": 2},
        sample_weight="w",
        metric="cost*max(label - pred, 0) + k*max(pred - label, 0)",
    )

    def score(model, held):
        error = y[held] - model.predict(X[held])
        return np.average(np.where(error > 0, cost[held] * error, -2 * error), weights=w[held])

    for trial in result:
        inputs = {"size": size} if "size" in trial.loss else {}
        assert trial.fold_scores == by_hand(result, trial.loss, X, y, score, w, **inputs)


def test_held_out_rows_play_no_part_in_training(sweep, table):
    folds = sweep("mse", table.X, table.y).folds
    X, y = table.X.copy(), table.y.copy()
    first = np.flatnonzero(folds == 0)
    spoilt, watched = first[1:], np.arange(len(y)) == first[0]
    X.loc[spoilt, "a"], X.loc[spoilt, "shop"], y[spoilt] = 1e4, "east", -1e3
    options = {"metric": "watched*pred", "inputs": {"watched": watched}, "settings": {"hidden": (8,)}}
    plain, changed = sweep("mse", table.X, table.y, **options), sweep("mse", X, y, **options)
    assert plain.best.fold_scores[0] == changed.best.fold_scores[0] != 0


BINARY = ["bce", "bce_logits", "hinge", "cross_entropy", "cross_entropy_logits", "categorical_cross_entropy"]
MULTICLASS = BINARY[3:]


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("accuracy", lambda y, p: metrics.accuracy_score(y, p > 0.5)),
        ("auc", metrics.roc_auc_score),
        (None, metrics.log_loss),
        ("bce", metrics.log_loss),
        ("bce_logits", metrics.log_loss),
        ("cross_entropy", metrics.log_loss),
        ("cross_entropy_logits", metrics.log_loss),
        ("categorical_cross_entropy", metrics.log_loss),
        ("mse", metrics.brier_score_loss),
        ("(sigmoid(pred) - label)^2", metrics.brier_score_loss),
        ("where(pred > 0.3, 1 - label, 5*label)", lambda y, p: np.where(p > 0.3, 1 - y, 5 * y).mean()),
        ("(pred > 0) != label", lambda y, p: ((p > 0.5) != y).mean()),
        ("pred*(1 - label) + 5*(1 - pred)*label", lambda y, p: (p * (1 - y) + 5 * (1 - p) * y).mean()),
        ("max(0, 1 - label*pred)", lambda y, p: metrics.hinge_loss(y, logit(p))),
        ("dice", lambda y, p: 1 - 2 * (p @ y) / (p.sum() + y.sum() + 1e-7)),
    ],
)
def test_logits_margins_and_probabilities_are_compared_alike(sweep, table, metric, reference):
    X, names = table.X, np.array(["no", "yes"])[table.yes]
    result = sweep(BINARY, X, names, metric=metric, folds=2)
    for trial in result:
        score = lambda model, held: reference(table.yes[held], model.predict_proba(X[held])[:, 1])  # noqa: E731
        assert trial.fold_scores == by_hand(result, trial.loss, X, names, score), trial.loss
    scores = [trial.score for trial in result]
    assert scores == sorted(scores, reverse=metric in ("accuracy", "auc"))


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("accuracy", lambda y, p: metrics.accuracy_score(y, p.argmax(axis=1))),
        ("cross_entropy", metrics.log_loss),
        ("cross_entropy_logits", metrics.log_loss),
        ("categorical_cross_entropy", metrics.log_loss),
        ("(label == 2)*pred[0]", lambda y, p: ((y == 2) * p[:, 0]).mean()),
        ("label[2]*pred[0]", lambda y, p: ((y == 2) * p[:, 0]).mean()),
    ],
)
def test_one_hot_and_class_index_losses_are_compared_alike(sweep, table, metric, reference):
    X, y = table.X, 10 * table.grade + 10
    result = sweep(MULTICLASS, X, y, metric=metric, folds=2)
    for trial in result:
        score = lambda model, held: reference(table.grade[held], model.predict_proba(X[held]))  # noqa: E731
        assert trial.fold_scores == by_hand(result, trial.loss, X, y, score), trial.loss


@pytest.mark.parametrize("metric", ["bce", "bce_logits", "softplus(-label*pred)", "log_loss"])
def test_labels_of_minus_one_and_one(sweep, table, metric):
    X, y = table.X, 2 * table.yes - 1
    result = sweep(["max(0, 1 - label*pred)", "cross_entropy_logits"], X, y, metric=metric)
    for trial in result:
        score = lambda model, held: metrics.log_loss(y[held], model.predict_proba(X[held]))  # noqa: E731
        assert trial.fold_scores == by_hand(result, trial.loss, X, y, score)


def test_an_estimate_of_a_label_of_zero_or_one_is_a_probability(sweep, table):
    X, y = table.X, table.yes
    result = sweep("mse", X, y, metric="accuracy")
    score = lambda model, held: metrics.accuracy_score(y[held], model.predict(X[held]) > 0.5)  # noqa: E731
    assert result.best.fold_scores == by_hand(result, "mse", X, y, score)


def test_positive_names_the_class_that_the_metric_sees(sweep, table):
    X, y = table.X, np.array(["no", "yes"])[table.yes]
    result = sweep(["bce_logits", "cross_entropy"], X, y, metric="recall", positive="no")
    for trial in result:
        recall = lambda m, held: metrics.recall_score(y[held], m.predict_class(X[held]), pos_label="no")  # noqa: E731
        expected = by_hand(result, trial.loss, X, y, recall, settings=QUICK | {"positive": "no"})
        assert trial.fold_scores == expected


def test_several_labels_in_a_row(sweep, table):
    X, y = table.X, np.column_stack([table.yes, table.grade > 0])
    result = sweep(["bce", "bce_logits"], X, y, metric="bce")
    for trial in result:
        score = lambda m, held: metrics.log_loss(y[held].ravel(), m.predict_proba(X[held]).ravel())  # noqa: E731
        assert trial.fold_scores == by_hand(result, trial.loss, X, y, score)


def test_of_several_outputs_the_one_that_estimates_the_label_is_scored(sweep, table):
    X, y = table.X, table.y
    result = sweep(["gaussian_nll", "quantile"], X, y, grid={"q": [[0.1, 0.9]]}, metric="r2")
    score = lambda model, held: metrics.r2_score(y[held], model.predict(X[held])[:, 0])  # noqa: E731
    assert result.maximize and result.best.fold_scores == by_hand(result, "gaussian_nll", X, y, score)
    assert "has 2 outputs, but the metric needs 1" in result.trials[1].error


def test_boosters_take_only_their_own_settings(sweep, table):
    pytest.importorskip("lightgbm")
    X, y = table.X, table.y
    settings = QUICK | {"model": ["mlp", "lightgbm"], "max_depth": [1, 3], "n_estimators": 10}
    result = sweep("mae", X, y, settings=settings, metric="mae")
    boosted = [trial for trial in result if trial.settings["model"] == "lightgbm"]
    assert len(result) == 3 and len(boosted) == 2
    for trial in boosted:
        own = {"max_depth": trial.settings["max_depth"], "n_estimators": 10, "threads": 1}
        score = lambda model, held: metrics.mean_absolute_error(y[held], model.predict(X[held]))  # noqa: E731
        assert trial.fold_scores == by_hand(result, "mae", X, y, score, make=lossdsl.Boosted, settings=own)


def test_a_gain_ranks_highest_first(sweep, table):
    options = {"grid": {"q": [0.5, 0.9, 0.1]}, "metric": "pred - label"}
    for maximize, order in ((True, [0.9, 0.5, 0.1]), (False, [0.1, 0.5, 0.9])):
        result = sweep("quantile", table.X, table.y, **options, maximize=maximize)
        assert [trial.inputs["q"] for trial in result] == order


def test_ties_keep_the_order_given_and_repeats_are_dropped(sweep, table):
    losses = ["(label - pred)^2", "(pred - label)^2", "(label - pred)^2"]
    result = sweep(losses, table.X, table.y, metric="pred > 1e9")
    assert [trial.loss for trial in result] == losses[:2]
    assert len(sweep("huber", table.X, table.y, grid={"delta": [1, 1.0, 2]})) == 2


def test_the_best_is_trained_on_all_rows(sweep, table):
    X = table.X.assign(k=table.weights, unused=table.y)
    losses = ["k*abs(pred - label)", "other*(pred - label - 50)^2"]
    model = sweep(losses, X, table.y, inputs={"k": "k", "other": "unused"}, refit=True, seed=3).model
    expected = MLP(losses[0], **QUICK, seed=3).fit(table.X, table.y, k=table.weights)
    assert np.array_equal(model.predict(table.X), expected.predict(table.X))
    assert model.bound_columns_ == {"k": "k"}


def test_folds_are_even_stratified_and_seeded(sweep, table):
    folds = [sweep("cross_entropy", table.X, table.grade, folds=7, seed=seed).folds for seed in (1, 1, 2)]
    assert np.array_equal(folds[0], folds[1]) and not np.array_equal(folds[0], folds[2])
    for rows in (slice(None), *(table.grade == grade for grade in range(3))):
        assert np.ptp(np.bincount(folds[0][rows], minlength=7)) <= 1


def test_rows_without_a_target_or_a_weight_are_as_if_absent(sweep, table):
    y, weights = table.y.copy(), table.weights.copy()
    y[::7], weights[::11] = np.nan, 0
    usable = ~np.isnan(y) & (weights > 0)
    whole = sweep("mse", table.X, y, sample_weight=weights)
    cut = sweep("mse", table.X[usable], y[usable], sample_weight=weights[usable])
    assert whole.best.fold_scores == pytest.approx(cut.best.fold_scores, rel=1e-9)
    assert np.array_equal(whole.folds == -1, ~usable)


@pytest.mark.parametrize(("losses", "classes"), [(MULTICLASS, "abc"), (BINARY, "aaa")])
def test_a_class_and_a_category_with_one_row(sweep, table, losses, classes):
    X, y = table.X.copy(), np.array(list(classes))[table.grade]
    y[5], X.loc[9, "shop"] = "0", "moon"
    result = sweep(losses, X, y, metric="accuracy")
    assert [trial.error for trial in result] == [None] * len(losses)
    assert result.best.score > 0.5


def test_failures_come_last_and_the_rest_go_on(sweep, table, listener):
    losses = ["log(label - 10)*pred^2", "-pred", "(pred - label + 100)^2", "mae"]
    result = sweep(losses, table.X, table.y, metric="abs(sqrt(pred + 50) - sqrt(label + 50))")
    assert [trial.loss for trial in result] == ["mae", *losses[:3]]
    assert [trial.score for trial in result][1:] == [None] * 3
    for trial, words in zip(result.trials[1:], ["domain", "without limit", "In the metric"], strict=True):
        assert words in trial.error and listener.heard(words)
    with pytest.raises(InputError, match=r"Every trial failed.*The metric is -inf"):
        sweep("mae", table.X, table.y, metric="where(pred > 5, -exp(1000*pred), 0)")


def test_unlike_predictions_are_refused_or_flagged(sweep, table, listener):
    for metric, refused in (("accuracy", "mse"), ("mae", "cross_entropy")):
        result = sweep(["mse", "cross_entropy"], table.X, table.grade, metric=metric)
        assert [trial.loss for trial in result if trial.error] == [refused]
    result = sweep(["mse", "(exp(pred) - label)^2"], table.X, np.abs(table.y))
    assert [bool(trial.warning) for trial in result] == [False, True] and listener.heard("Warning")
    rate = "(2*pred - label)^2"
    assert [bool(trial.warning) for trial in sweep([rate, "mse"], table.X, table.y, metric=rate)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("losses", "target", "options", "words"),
    [
        ("huber", "y", {"grid": {"detla": [1]}}, "Did you mean 'delta'"),
        ("quantile", "y", {"grid": {"q": [0.1, 0.2]}, "metric": "quantile"}, "same for all trials"),
        ("huber", "y", {"grid": {"delta": []}}, "no value to try"),
        ("k*abs(pred - label)", "y", {}, "needs a value for 'k'"),
        ("mse", "y", {"settings": {"hiden": 3}}, "Did you mean 'hidden'"),
        ("mse", "y", {"settings": {"dropout": [0, 2]}}, "dropout must be"),
        ("mse", "y", {"settings": {"seed": [0, 2]}}, "same for all trials"),
        ("mse", "y", {"folds": 1}, "folds must be"),
        ("mse", "y", {"folds": 301}, "301 folds need"),
        ("mse", "y", {"metric": "accuracy"}, "needs classes"),
        ("mse", "y", {"metric": "rmse", "maximize": True}, "can't be maximized"),
        ("mse", "y", {"metric": "log(-label^2)*pred"}, "undefined at row 0"),
        ("mse", "y", {"executor": 4}, "executor must be"),
        ("hubr", "y", {}, "Did you mean 'huber'"),
        ("label^2", "y", {}, "doesn't use pred"),
        ([], "y", {}, "at least one"),
        ("(2*pred - label)^2", "y", {}, "Give a metric"),
        (["mse", "cross_entropy"], "grade", {}, "Give a metric"),
        ("cross_entropy", "grade", {"metric": "bce_logits"}, "one logit or margin"),
        ("bce", "yes", {"metric": "auc", "folds": 150}, "fewer folds"),
    ],
)
def test_mistakes_come_before_any_training(sweep, table, monkeypatch, losses, target, options, words):
    monkeypatch.setattr(MLP, "fit", lambda *arguments, **keywords: pytest.fail("it trained"))
    with pytest.raises(InputError, match=words):
        sweep(losses, table.X, getattr(table, target), **options)
