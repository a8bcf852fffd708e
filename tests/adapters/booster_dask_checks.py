"""The objectives on two workers, one of which holds all the low labels. `test_booster_dask.py` runs this."""

import socket

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from boosters import LightGBM, XGBoost, classes, everywhere, fitted, houses
from distributed import get_worker, wait

import lossdsl
from lossdsl import InputError, LossError

if [name for _, name in socket.if_nameindex() if name != "lo" and not name.endswith(("tunl0", "sit0"))]:
    pytest.skip("The boosters would listen on this machine's networks.", allow_module_level=True)

xgboost_dask = pytest.importorskip("xgboost.dask")
lightgbm = pytest.importorskip("lightgbm")


def by_label(X, y):
    """LightGBM bins each feature on one worker alone, so they have two values, which both workers see."""
    order = np.argsort(y)
    return np.sign(X)[order], y[order]


X, Y = houses(3000)
X, Y = by_label(X, Y * np.random.default_rng(1).lognormal(0, 0.5, len(Y)))
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(Y))
MAE = lossdsl.compile("mae")
ROUNDS = 15
# A cluster only estimates how many rows a leaf of LightGBM has.
ANY_LEAF = {"lightgbm": {"min_child_samples": 0, "min_child_weight": 5}, "xgboost": {}}
# A Dask array doesn't keep its futures alive.
SCATTERED = []


def spread(client, array, cut=1000):
    """The rows before `cut` on one worker, and the others on the second."""
    pieces = [piece for piece in (array[:cut], array[cut:]) if len(piece)]
    workers = sorted(client.scheduler_info()["workers"])
    futures = [client.scatter(p, workers=[w], hash=False) for p, w in zip(pieces, workers, strict=False)]
    wait(futures)
    SCATTERED.extend(futures)
    return da.concatenate(
        [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(futures, pieces, strict=True)]
    )


def fit(client, engine, objective, X, y, weights=None, start=None, kind="Regressor", **settings):
    data = spread(client, X), spread(client, y)
    given = {} if weights is None else {"sample_weight": spread(client, weights)}
    if start is not None:
        name = "init_score" if engine.name == "lightgbm" else "base_margin"
        given[name] = spread(client, everywhere(start, len(y)))
    settings |= {"objective": objective, "n_estimators": ROUNDS, "learning_rate": 0.1}
    if engine.name == "lightgbm":
        return getattr(lightgbm, f"DaskLGBM{kind}")(verbose=-1, **ANY_LEAF[engine.name], **settings).fit(
            *data, **given
        )
    return getattr(xgboost_dask, f"DaskXGB{kind}")(**settings).fit(*data, **given)


def recording(objective):
    """Leaves the latest round's rows and derivatives on each worker."""

    def recorded(label, scores, sample_weight=None):
        derivatives = objective(label, scores, sample_weight)
        get_worker().latest_round = np.column_stack([label, scores, sample_weight, *derivatives])
        return derivatives

    return recorded


def latest_round(client):
    parts = client.run(lambda dask_worker: vars(dask_worker).pop("latest_round")).values()
    assert min(map(len, parts)) == 1000
    return np.concatenate(list(parts)).T


@pytest.mark.parametrize(("formula", "output"), [("quantile(q=0.9)", None), ("gamma_deviance", "exp")])
def test_workers_give_their_rows_the_derivatives_that_one_machine_would(cluster, engine, formula, output):
    loss = lossdsl.compile(formula, output=output)
    objective = engine.objective(loss)
    start = objective.initial_score(spread(cluster, Y), spread(cluster, WEIGHTS))
    assert start == engine.objective(loss).initial_score(Y, WEIGHTS)
    model = fit(cluster, engine, recording(objective), X, Y, WEIGHTS, start)
    label, scores, weights, *derivatives = latest_round(cluster)
    np.testing.assert_allclose(derivatives, engine.objective(loss)(label, scores, weights), rtol=2e-3)
    alone = fitted(engine, loss, X, Y, ROUNDS, WEIGHTS, ANY_LEAF[engine.name])(X)
    pred = objective.predict(model, spread(cluster, X))
    assert pred.chunks == ((1000, 2000),)
    np.testing.assert_allclose(pred.compute(), alone, rtol=2e-3)
    np.testing.assert_allclose(objective.predict(model, X), pred.compute(), rtol=1e-6)


def test_a_sample_stands_for_workers_with_many_rows(cluster, engine):
    features, y = by_label(*houses(20_000))
    objective = engine.objective(MAE)
    fit(cluster, engine, recording(objective), features, y, np.full(len(y), 2.0), objective.initial_score(y))
    label, scores, weights, *derivatives = latest_round(cluster)
    assert len(np.unique(np.abs(derivatives[0][derivatives[0] != 0]))) == 1
    np.testing.assert_allclose(derivatives, engine.objective(MAE)(label, scores, weights), rtol=0.1)


def test_classes_that_a_worker_never_sees(cluster):
    features, y = by_label(*classes(3, 3300))
    loss, engine = lossdsl.compile("cross_entropy", output="softmax"), XGBoost()
    objective = engine.objective(loss)
    model = fit(cluster, engine, objective, features, y, start=objective.initial_score(y), kind="Classifier")
    shares = objective.predict(model, dd.from_dask_array(spread(cluster, features))).compute()
    assert np.abs(shares - fitted(engine, loss, features, y, ROUNDS)(features)).mean() < 0.01


def test_a_classifier_on_data_frames(cluster, engine):
    features, y = classes(2)
    features, loss = np.sign(features), lossdsl.compile("bce", output="sigmoid")
    frame, labels = (dd.from_dask_array(spread(cluster, array)) for array in (features, y))
    objective = engine.objective(loss)
    start = labels * 0.0 + objective.initial_score(labels)
    settings = {"objective": objective, "n_estimators": ROUNDS, "learning_rate": 0.1}
    if engine.name == "lightgbm":
        model = lightgbm.DaskLGBMClassifier(verbose=-1, **settings).fit(frame, labels, init_score=start)
    else:
        model = xgboost_dask.DaskXGBClassifier(**settings).fit(frame, labels, base_margin=start)
    own = engine.wrapper("Classifier", n_estimators=ROUNDS).fit(features, y).predict_proba(features)[:, 1]
    np.testing.assert_allclose(objective.predict(model, frame).compute(), own, atol=1e-3)


def test_xgboosts_metric_weighs_all_the_rows(cluster):
    objective = MAE.to_xgboost()
    start = everywhere(objective.initial_score(Y, WEIGHTS), len(Y))

    def matrix(rows, cut):
        features, label, weight, margin = (spread(cluster, a[rows], cut) for a in (X, Y, WEIGHTS, start))
        return xgboost_dask.DaskDMatrix(cluster, features, label, weight=weight, base_margin=margin)

    # One worker has no rows of the second set.
    sets = {"all": slice(None), "few": slice(100)}
    evals = [(matrix(rows, 1000), name) for name, rows in sets.items()]
    watching = {"evals": evals, "custom_metric": objective.metric, "verbose_eval": False}
    result = xgboost_dask.train(cluster, {}, evals[0][0], ROUNDS, obj=objective, **watching)
    pred = objective.predict(result, spread(cluster, X), start=spread(cluster, start)).compute()
    for name, rows in sets.items():
        expected = np.average(np.abs(pred - Y)[rows], weights=WEIGHTS[rows])
        assert result["history"][name]["loss"][-1] == pytest.approx(expected, rel=1e-4)
    for message, (features, given) in {
        "not a DaskDMatrix": (evals[0][0], None),
        "must be one too": (spread(cluster, X), start),
        "Partition them alike": (spread(cluster, X), spread(cluster, start, 5)),
    }.items():
        with pytest.raises(InputError, match=message):
            objective.predict(result, features, given).compute()


def test_a_worker_may_have_only_validation_rows(cluster):
    objective, few = lossdsl.compile("quantile", q=[0.2, 0.8]).to_xgboost(), slice(None, None, 5)
    training, validation = (
        xgboost_dask.DaskDMatrix(cluster, spread(cluster, X[rows]), spread(cluster, Y[rows]))
        for rows in (few, slice(None))
    )
    params = {"num_class": 2, "disable_default_eval_metric": True}
    watching = {"evals": [(validation, "all")], "custom_metric": objective.metric, "verbose_eval": False}
    result = xgboost_dask.train(cluster, params, training, ROUNDS, obj=objective, **watching)
    pred = objective.predict(result, X)
    assert result["history"]["all"]["loss"][-1] == pytest.approx(objective.loss(pred, Y[:, None]), rel=1e-4)
    np.testing.assert_allclose(np.mean(Y[few, None] < pred[few], axis=0), [0.2, 0.8], atol=0.05)


def test_one_workers_bad_label_stops_both(cluster):
    objective = lossdsl.compile("gamma_deviance", output="exp").to_xgboost()
    model = xgboost_dask.DaskXGBRegressor(objective=objective, eval_metric=objective.metric, n_estimators=2)
    features, spoilt = spread(cluster, X), spread(cluster, np.append(Y[1:], -1))
    with pytest.raises(LossError, match="NaN"):
        model.fit(features, spread(cluster, Y), eval_set=[(features, spoilt)], verbose=False)
    # A worker that was left waiting would have no thread for this.
    assert cluster.gather([cluster.submit(abs, -1, workers=[w], pure=False) for w in cluster.nthreads()]) == [
        1,
        1,
    ]


def test_lightgbms_metric_is_that_of_one_workers_rows(cluster):
    objective, data = MAE.to_lightgbm(), (spread(cluster, X), spread(cluster, Y))
    model = lightgbm.DaskLGBMRegressor(objective=objective, n_estimators=3, verbose=-1)
    model.fit(*data, eval_X=data[0], eval_y=data[1], eval_metric=objective.metric)
    errors = np.abs(objective.predict(model, X) - Y)
    [curves] = model.evals_result_.values()
    assert curves["loss"][-1] in [pytest.approx(part.mean(), rel=1e-5) for part in np.split(errors, [1000])]


def test_a_lightgbm_that_hides_its_network_is_refused(cluster):
    def look_for(symbols):
        import lossdsl.adapters.lightgbm as adapter

        adapter._NETWORK_SYMBOLS, before = tuple(symbols), adapter._NETWORK_SYMBOLS
        return before

    [real] = set(map(tuple, cluster.run(look_for, ("missing", "missing")).values()))
    with pytest.raises(InputError, match="no way to agree"):
        fit(cluster, LightGBM(), MAE.to_lightgbm(), X, Y)
    cluster.run(look_for, real)


def test_mistakes_stop_every_worker(cluster, engine):
    started = engine.objective(MAE)
    started.initial_score(Y)
    costly = engine.objective(lossdsl.compile("cost*abs(pred - label)"), cost=WEIGHTS[:1000])
    for message, objective in {
        "per-row input 'cost'": costly,
        "across the batch": engine.objective(lossdsl.compile("rmse")),
        "predict would add": started,
    }.items():
        with pytest.raises(LossError, match=message):
            fit(cluster, engine, objective, X, Y)
