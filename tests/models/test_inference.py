"""What is inferred about a task before training. These compile no kernel."""

import numpy as np
import pytest

import lossdsl
from lossdsl.models.metrics import Metrics
from lossdsl.models.recipe import Given, prepare
from lossdsl.models.task import Wishes

RNG = np.random.default_rng(0)
ROWS = 200
X = RNG.normal(size=(ROWS, 2))
CLASS = RNG.integers(3, size=ROWS)
LABELS = {
    "real": RNG.normal(size=ROWS),
    "huge": 1e6 * RNG.lognormal(size=ROWS),
    "tiny": 1e-4 * RNG.lognormal(size=ROWS),
    "counts": RNG.poisson(2, size=ROWS),
    "shares": RNG.random(ROWS),
    "binary": (RNG.random(ROWS) < 0.3).astype(int),
    "signs": RNG.choice([-1, 1], size=ROWS),
    "yes_no": RNG.choice(["yes", "no"], size=ROWS),
    "index": CLASS,
    "names": np.array(["c", "a", "b"])[CLASS],
    "one_hot": np.eye(3)[CLASS],
    "distributions": RNG.dirichlet(np.ones(3), size=ROWS),
    "masks": (RNG.random((ROWS, 5)) < 0.4).astype(float),
    "pair": RNG.normal(size=(ROWS, 2)),
    "mixed": np.column_stack([RNG.normal(size=ROWS), CLASS == 0]),
}
BCE = "-(label*log(pred) + (1 - label)*log(1 - pred))"
CLIPPED_BCE = "p = clip(pred, 1e-7, 1 - 1e-7); -(label*log(p) + (1 - label)*log(1 - p))"
DICE = "1 - 2*batch_sum(pred*label)/batch_sum(pred + label)"


def task_of(formula, y, inputs=None, **wishes):
    recipe, _, _ = prepare(
        lossdsl.compile(formula) if isinstance(formula, str) else formula,
        Given(X, y, None, inputs or {}),
        None,
        wishes=Wishes(**wishes),
        metrics=Metrics(None),
        validation_share=lambda rows: 0,
        standardize=True,
        generator=RNG,
        tell=lambda note: None,
    )
    return recipe.task


@pytest.mark.parametrize(
    ("formula", "labels", "link", "outputs", "kind"),
    [
        ("(pred - label)^2", "real", "identity", 1, "regression"),
        ("(pred - label)^2", "binary", "identity", 1, "regression"),
        ("(pred - label)^2", "pair", "identity", 2, "regression"),
        ("(pred - label)^2", "yes_no", "sigmoid", 1, "binary"),
        ("(pred - label)^2", "names", "softmax", 3, "multiclass"),
        ("log(cosh(pred - label))", "huge", "identity", 1, "regression"),
        ("tukey", "huge", "identity", 1, "regression"),
        ("mape", "tiny", "identity", 1, "regression"),
        ("smape", "real", "identity", 1, "regression"),
        ("rmse", "counts", "identity", 1, "regression"),
        ("quantile", "binary", "identity", 1, "regression"),
        ("label*(pred - label)^2", "counts", "identity", 1, "regression"),
        ("exp(pred) - label*pred", "counts", "identity", 1, "regression"),
        ("exp(pred) - label*pred", "binary", "identity", 1, "regression"),
        ("pred - label*log(pred)", "counts", "exp", 1, "regression"),
        ("pred - label*log(pred)", "binary", "exp", 1, "regression"),
        ("pred - label*log(max(pred, 1e-7))", "counts", "exp", 1, "regression"),
        ("(pred - label)^2/pred", "counts", "exp", 1, "regression"),
        ("(pred - label)^2/(pred^2*label)", "tiny", "exp", 1, "regression"),
        ("log(pred) + label/pred", "tiny", "exp", 1, "regression"),
        ("gamma_deviance", "huge", "exp", 1, "regression"),
        ("tweedie", "counts", "exp", 1, "regression"),
        ("(log1p(pred) - log1p(label))^2", "counts", "exp", 1, "regression"),
        ("gaussian_nll", "huge", "identity", 2, "regression"),
        (
            "q = [0.1, 0.5, 0.9]; max(q*(label - pred), (q - 1)*(label - pred))",
            "counts",
            "identity",
            3,
            "regression",
        ),
        ("mse(pred[0], label[0]) + bce_logits(pred[1], label[1])", "mixed", "identity", 2, "regression"),
        ("cosine", "pair", "identity", 2, "regression"),
        ("k = exp(pred[1]); z = (label/exp(pred[0]))^k; z - log(k*z)", "huge", "identity", 2, "regression"),
        ("(pred[0] - pred[1] - label)^2", "index", "identity", 2, "regression"),
        ("r = pred - label; (r - batch_mean(r))^2", "index", "identity", 1, "regression"),
        ("-sum((0.9*label + 0.1/3)*log(pred))", "index", "softmax", 3, "multiclass"),
        (BCE, "binary", "sigmoid", 1, "binary"),
        (BCE, "yes_no", "sigmoid", 1, "binary"),
        (BCE, "shares", "sigmoid", 1, "regression"),
        (BCE, "masks", "sigmoid", 5, "multilabel"),
        (CLIPPED_BCE, "binary", "sigmoid", 1, "binary"),
        ("-log(where(label == 1, pred, 1 - pred))", "binary", "sigmoid", 1, "binary"),
        ("focal", "binary", "sigmoid", 1, "binary"),
        ("5*label*(1 - pred) + (1 - label)*pred", "binary", "sigmoid", 1, "binary"),
        (DICE, "binary", "sigmoid", 1, "binary"),
        ("dice", "masks", "sigmoid", 5, "multilabel"),
        ("tversky", "masks", "sigmoid", 5, "multilabel"),
        ("bce_logits() + dice(sigmoid(pred), label)", "masks", "identity", 5, "multilabel"),
        ("log(1 + exp(pred)) - label*pred", "binary", "identity", 1, "binary"),
        ("focal_logits", "yes_no", "identity", 1, "binary"),
        ("hinge", "yes_no", "identity", 1, "binary"),
        ("max(0, 1 - label*pred)", "signs", "identity", 1, "binary"),
        ("-log(pred[label])", "index", "softmax", 3, "multiclass"),
        ("-log(pred[label])", "yes_no", "softmax", 2, "multiclass"),
        ("1 - pred[label]", "names", "softmax", 3, "multiclass"),
        ("sum((pred - onehot(label))^2)", "index", "softmax", 3, "multiclass"),
        ("logsumexp(pred) - pred[label]", "names", "identity", 3, "multiclass"),
        ("-sum(label*log(pred))", "one_hot", "softmax", 3, "multiclass"),
        ("-sum(label*log(pred))", "names", "softmax", 3, "multiclass"),
        ("-sum(label*log(pred))", "index", "softmax", 3, "multiclass"),
        ("-sum(label*log(pred))", "yes_no", "softmax", 2, "multiclass"),
        ("-sum(label*log_softmax(pred))", "index", "identity", 3, "multiclass"),
        ("-sum(label*log_softmax(pred))", "one_hot", "identity", 3, "multiclass"),
        ("categorical_focal", "index", "softmax", 3, "multiclass"),
        ("kl", "distributions", "softmax", 3, "regression"),
    ],
)
def test_link_outputs_and_kind(formula, labels, link, outputs, kind):
    task = task_of(formula, LABELS[labels])
    assert (task.link, task.outputs, task.kind) == (link, outputs, kind)


@pytest.mark.parametrize(
    ("formula", "labels", "inputs", "estimates"),
    [
        ("huber", "huge", {}, [0]),
        ("rmse", "real", {}, [0]),
        ("max(abs(pred - label) - 0.1, 0)", "real", {}, [0]),
        ("poisson", "counts", {}, [0]),
        ("w*(pred - label)^2", "real", {"w": LABELS["counts"]}, [0]),
        ("gaussian_nll", "real", {}, [0]),
        ("(pred - label)^2", "pair", {}, [0, 1]),
        ("mse(pred[1], label[0]) + bce_logits(pred[0], label[1])", "mixed", {}, [1, None]),
        ("exp(pred) - label*pred", "counts", {}, [None]),
        ("(pred - log(label))^2", "huge", {}, [None]),
        ("poisson(pred*t, label)", "counts", {"t": 1 + LABELS["shares"]}, [None]),
        ("tobit", "real", {"censored": np.arange(ROWS) == 77}, [None]),
        ("where(c, relu(label - pred), pred - label)^2", "real", {"c": np.arange(ROWS) == 77}, [None]),
        ("quantile", "real", {"q": [[0.1, 0.9]]}, [None]),
        ("cosine", "pair", {}, [None, None]),
    ],
)
def test_which_outputs_estimate_the_label(formula, labels, inputs, estimates):
    assert task_of(formula, LABELS[labels], inputs).estimates == estimates


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("(label - pred[0])^2/pred[1] + log(pred[1])", r"pred\[1\] must be positive.*exp\(pred\[1\]\)"),
        ("(atanh(pred) - label)^2", "Can't tell"),
        ("pred - log(pred - label)", "Can't tell"),
    ],
)
def test_asks_where_no_link_fits(formula, message):
    with pytest.raises(lossdsl.InputError, match=message):
        task_of(formula, LABELS["real"])


def test_a_loss_keeps_its_own_output():
    loss = lossdsl.compile("poisson", output="softplus")
    assert task_of(loss, LABELS["counts"]).link == "softplus"
    assert task_of(loss, LABELS["counts"]).estimates == [0]
    with pytest.raises(lossdsl.LossError, match="softplus"):
        lossdsl.MLP(loss, output="exp")


@pytest.mark.parametrize(
    "formula", ["max(0, 1 - label*pred)", "log(1 + exp(-label*pred))", "(1 - label*pred)^2"]
)
@pytest.mark.parametrize("labels", ["binary", "yes_no"])
def test_a_formula_for_signs_refuses_zeros_and_ones(formula, labels):
    with pytest.raises(lossdsl.InputError, match=r"-1 and 1.*2\*label - 1"):
        task_of(formula, LABELS[labels])


@pytest.mark.parametrize(
    ("formula", "labels", "bad", "message"),
    [
        ("(pred - log(label))^2", "huge", -3, r"row 123 has label = -3.*log\(label\) makes the loss NaN"),
        ("(pred - log(label))^2", "huge", 0, r"row 123 has label = 0.*log\(label\) makes the loss infinite"),
        ("abs(pred/label - 1)", "real", 0, "row 123 has label = 0"),
        ("(pred - label)^2", "real", np.inf, "row 123 has label = inf"),
        ("sqrt(batch_mean((pred - sqrt(label))^2))", "counts", -1, "row 123 has label = -1"),
        ("pred - label*log(pred)", "counts", -1, "row 123 has label = -1.*without limit"),
        ("poisson", "counts", -1, "row 123 has label = -1.*NaN"),
        ("gamma_deviance", "tiny", -1, "row 123 has label = -1.*NaN"),
        ("msle", "counts", -5, "row 123 has label = -5.*NaN"),
        (BCE, "binary", 2, "row 123 has label = 2.*without limit"),
        ("bce_logits", "binary", -1, "row 123 has label = -1.*without limit"),
        ("-log(pred[label])", "index", 1.5, "row 123.*1.5 is not a whole number"),
    ],
)
def test_a_label_outside_the_domain_is_named(formula, labels, bad, message):
    y = LABELS[labels].astype(float)
    y[123] = bad
    with pytest.raises(lossdsl.InputError, match=message):
        task_of(formula, y)


def test_whole_durations_are_not_taken_for_classes():
    task = task_of("event*log(pred) + label/pred", LABELS["counts"] + 1, {"event": np.arange(ROWS) % 2})
    assert (task.link, task.outputs) == ("exp", 1)


def test_a_missing_row_input_is_named():
    exposure = np.where(np.arange(ROWS) == 5, np.nan, 1.0)
    with pytest.raises(lossdsl.InputError, match=r"row 5 .*t = missing"):
        task_of("poisson(pred*t, label)", LABELS["counts"], {"t": exposure})


def test_classes_are_numbered_in_sorted_order():
    assert task_of("cross_entropy", LABELS["names"]).classes == ["a", "b", "c"]
    assert task_of("cross_entropy", CLASS * 10 + 5).classes == [5, 15, 25]
    assert task_of("cross_entropy", CLASS * 2, outputs=6).classes == [0, 1, 2, 3, 4, 5]


def test_positive_names_class_one():
    assert task_of("bce", LABELS["yes_no"]).classes == ["no", "yes"]
    assert task_of("bce", LABELS["yes_no"], positive="no").classes == ["yes", "no"]
    assert task_of("bce", LABELS["binary"] + 1, positive="1").classes == [2, 1]
    with pytest.raises(lossdsl.InputError, match="set positive to 2"):
        task_of("bce", LABELS["binary"] + 1)
    with pytest.raises(lossdsl.InputError, match="'no', 'yes'"):
        task_of("bce", LABELS["yes_no"], positive="maybe")
    with pytest.raises(lossdsl.InputError, match="exactly two"):
        task_of("cross_entropy", LABELS["names"], positive="a")


@pytest.mark.parametrize(
    ("formula", "y", "wishes", "message"),
    [
        ("cross_entropy", LABELS["names"], {"outputs": 2}, "3 classes"),
        ("gaussian_nll", LABELS["real"], {"outputs": 1}, "uses 2"),
        ("bce", np.full(ROWS, "a"), {}, "only one class"),
        ("cross_entropy", np.char.add("id", np.arange(ROWS).astype(str)), {}, "too many for classes"),
        ("mse", LABELS["real"], {"output": "softmax"}, "always 1"),
        ("sqrt(mean((pred - label)^2))", LABELS["counts"], {}, "batch_mean"),
        ("mse", LABELS["real"][1:], {}, "200 rows but y has 199"),
        ("mse", None, {}, "y is needed"),
        ("mse", np.full(ROWS, np.nan), {}, "No row has its target"),
        ("-(pred - label)^2", LABELS["real"], {}, "unbounded-below"),
        ("pred - label", LABELS["real"], {}, "unbounded-below"),
        ("mse", LABELS["pair"], {"outputs": 3}, r"\(200, 2\).*\(200, 3\)"),
        ("label^2", LABELS["real"], {}, "doesn't use pred"),
    ],
)
def test_impossible_tasks_are_refused(formula, y, wishes, message):
    with pytest.raises(lossdsl.LossError, match=message):
        task_of(formula, y, **wishes)
