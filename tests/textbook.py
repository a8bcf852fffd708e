"""Losses as their papers print them, with no epsilons and no tricks, and extreme inputs for each."""

from itertools import product
from typing import NamedTuple

import numpy as np

LOGITS = [-800, -110, -95, -40, -17, -2.5, 0.01, 0.7, 20, 50, 95, 800]
LOG_MEANS = [-800, -110, -17, -2.5, 0.7, 9]
PROBITS = [-40, -14, -6, -0.3, 0.7, 9, 38]
RESIDUALS = [-1e9, -900, -100, -2.6, -1e-4, 1e-9, 0.03, 0.4, 12, 900]
SMALL = [-7.5, -1.3, -1e-4, 1e-9, 0.03, 0.4, 2.6]
SCORES = [[0, 0, 0], [1.5, -0.3, 0.2], [-10, 10, 3], [120, -120, 0], [-900, -905, -890], [800, 790, -800]]
BAGS = [[120, 110, 130]]
ONE_HOT = [[1, 0, 0], [0, 0, 1]]
LOCATIONS_AND_LOG_SCALES = [[0.3, -1.2], [5, 3], [1, 120], [90, 0.1], [0.5, -15]]


class Case(NamedTuple):
    formula: str
    inputs: dict
    unit: float  # a likelihood's errors count against 1, however small it is
    digits: int


def case(formula, unit=0.0, digits=480, **values):
    """Rows for each combination of the lists' items. Any other value is passed as it is."""
    lists = {name: x for name, x in values.items() if isinstance(x, list)}
    columns = zip(*product(*lists.values()), strict=True)
    inputs = values | {name: list(column) for name, column in zip(lists, columns, strict=True)}
    return Case(formula, {name: np.float32(x).astype(float) for name, x in inputs.items()}, unit, digits)


def robust(formula, pred=RESIDUALS, **values):
    return case(f"r = pred - label; {formula}", digits=200, pred=pred, label=[0], **values)


def binary(formula, pred=LOGITS, label=(0, 1), **values):
    return case(formula, 1, pred=pred, label=list(label), **values)


def likelihood(formula, **values):
    return case(formula, 1, **values)


def batch(formula, pred, label):
    return case(formula, 1, pred=np.array(pred), label=np.array(label))


BCE = "-label*log(p) - (1 - label)*log(1 - p)"
NORMAL = "normal(x, m, s) = exp(-(x - m)^2/(2*s^2))/(s*sqrt(2*pi))"

ROBUST = {
    "pseudo-Huber": robust("(sqrt(1 + (r/c)^2) - 1)*c^2", pred=[*RESIDUALS, 1e25], c=2.5),
    "pseudo-Huber, multiplied out": robust("c*sqrt(c^2 + r*r) - c^2", c=0.5),
    "Charbonnier": robust("sqrt(r^2 + c^2) - c", c=1e-3),
    "generalised Charbonnier": robust("(r^2 + c^2)^0.45 - (c^2)^0.45", c=0.5),
    "Geman-McClure": robust("r^2/(r^2 + c^2)", c=2.5),
    "Geman-McClure, as a complement": robust("1 - 1/(1 + (r/c)^2)", c=2.5),
    "Tukey": robust("where(abs(r) <= c, c^2/6*(1 - (1 - (r/c)^2)^3), c^2/6)", c=4.685),
    "Tukey, with max": robust("1 - max(1 - (r/c)^2, 0)^3", c=4.685),
    "Fair": robust("c^2*(abs(r)/c - log(1 + abs(r)/c))", c=1.4),
    "Fair, multiplied out": robust("c*abs(r) - c^2*log(abs(r)/c + 1)", c=1.4),
    "Barron": robust("abs(a - 2)/a*(((r/c)^2/abs(a - 2) + 1)^(a/2) - 1)", a=0.6, c=1.5),
    "Cauchy, as a ratio": robust("-log(c^2/(c^2 + r^2))", c=2.5),
    "Cauchy, as a difference": robust("log(c^2 + r^2) - log(c^2)", c=2.5),
    "Welsch": robust("c^2/2*(1 - exp(-(r/c)^2))", c=2.98),
    "Andrews": robust("where(abs(r) < pi*c, 1 - cos(r/c), 2)", c=1.339),
    "Ramsay": robust("(1 - (1 + a*abs(r))*exp(-a*abs(r)))/a^2", a=0.3),
    "log-cosh, by exponentials": robust("log((exp(r) + exp(-r))/2)"),
    "log-cosh, as in Keras": robust("r + softplus(-2*r) - log(2)"),
    "cosh": robust("exp(r) + exp(-r) - 2", pred=SMALL),
    "LINEX": robust("exp(a*r) - a*r - 1", pred=SMALL, a=0.8),
    "x tanh x": robust("r*(exp(r) - exp(-r))/(exp(r) + exp(-r))"),
    "x sigmoid x": robust("r*(2/(1 + exp(-r)) - 1)"),
    "algebraic": robust("r^2/sqrt(1 + r^2)"),
    "inverse Welsch": robust("log(1 + exp(1/(1 - exp(-r^2))))", pred=[-2.6, 0.03, 0.4]),
    "asinh": robust("log(r + sqrt(r^2 + 1))^2"),
    "wing": robust("where(abs(r) < w, w*log(1 + abs(r)/c), abs(r) - w + w*log(1 + w/c))", w=10, c=2),
    "shrinkage": robust("r^2/(1 + exp(a*(c - abs(r))))", a=10, c=0.2),
    "smooth pinball": robust("q*r + a*log(1 + exp(-r/a))", q=0.9, a=0.1),
    "squareplus": robust("(r + sqrt(r^2 + 4))/2"),
    "Poisson deviance": case(
        "2*(label*log(label/pred) - label + pred)", pred=[0.01, 999, 1000.01], label=[0, 1000]
    ),
    "gamma deviance": case("2*(log(pred/label) + label/pred - 1)", pred=[0.01, 3.0001, 250], label=[3]),
}

BINARY = {
    "sigmoid as a ratio": binary(f"p = exp(pred)/(exp(pred) + 1); {BCE}", label=(0, 1, 0.3)),
    "sigmoid by tanh": binary(f"p = (1 + tanh(pred/2))/2; {BCE}"),
    "sigmoid as a complement": binary(f"p = 1 - 1/(1 + exp(pred)); {BCE}"),
    "sigmoid of two scores": binary(f"p = exp(pred/2)/(exp(pred/2) + exp(-pred/2)); {BCE}"),
    "Bernoulli product": binary("p = sigmoid(pred); -log(p^label*(1 - p)^(1 - label))"),
    "Bernoulli mixture": binary("p = sigmoid(pred); -log(label*p + (1 - label)*(1 - p))", label=(0, 1, 0.3)),
    "Bernoulli choice": binary("p = sigmoid(pred); -log(where(label == 1, p, 1 - p))"),
    "Bernoulli by distance": binary("-log(1 - abs(label - sigmoid(pred)))"),
    "signed tanh": binary("-log((1 + label*tanh(pred))/2)", pred=LOGITS[1:-1], label=(-1, 1)),
    "clipped": binary(f"p = clip(sigmoid(pred), 1e-7, 1 - 1e-7); {BCE}"),
    "focal, by p_t": binary("p = sigmoid(pred); t = label*p + (1 - label)*(1 - p); -(1 - t)^g*log(t)", g=0.5),
    "focal, by where": binary(
        "p = sigmoid(pred); t = where(label > 0.5, p, 1 - p); -(1 - t)^g*log(t)", g=0.1
    ),
    "focal, by exp": binary(f"p = sigmoid(pred); ce = {BCE}; (1 - exp(-ce))^g*ce", g=1.5),
    "asymmetric": binary(
        "p = sigmoid(pred); m = max(p - 0.05, 0); -label*(1 - p)*log(p) - (1 - label)*m^4*log(1 - m)"
    ),
    "Brier": case("(label - 1/(1 + exp(-pred)))^2", pred=LOGITS, label=[0, 1]),
    "Savage": binary("1/(1 + exp(label*pred))^2", label=(-1, 1)),
    "generalised cross-entropy": binary("(1 - sigmoid(label*pred)^q)/q", label=(-1, 1), q=0.7),
    "entropy": binary("p = sigmoid(pred); -p*log(p) - (1 - p)*log(1 - p)"),
    "logit of a sigmoid": binary("p = sigmoid(pred); (log(p/(1 - p)) - label)^2"),
    "noisy labels": binary(f"p = e + (1 - 2*e)*sigmoid(pred); {BCE}", e=0.0),
    "noisy or": binary(f"p = 1 - (1 - sigmoid(pred))*(1 - sigmoid(pred - 3)); {BCE}", digits=900),
    "funnel": binary(f"p = sigmoid(pred)*sigmoid(pred/2 + 1); {BCE}"),
    "complementary log-log": binary(f"p = 1 - exp(-exp(pred)); {BCE}", pred=[*LOG_MEANS[:-1], 5]),
    "log-log": binary(f"p = exp(-exp(-pred)); {BCE}", pred=[-5, 0.3, 17, 110, 800]),
    "probit by erf": binary(f"p = 0.5*(1 + erf(pred/sqrt(2))); {BCE}", pred=PROBITS),
    "probit by erfc": binary(f"p = erfc(-pred/sqrt(2))/2; {BCE}", pred=PROBITS),
    "ordinal logit": likelihood("-log(sigmoid(b - pred) - sigmoid(a - pred))", pred=LOGITS, a=-0.5, b=1.5),
    "ordinal probit": likelihood(
        "-log(normal_cdf(b - pred) - normal_cdf(a - pred))", pred=PROBITS, a=-0.5, b=1.5
    ),
    "normal interval, open below": likelihood(
        "-log(abs(normal_cdf(label - pred) - normal_cdf(0.5 - pred)))", pred=[-2, 0.3], label=[-3000, 3000]
    ),
    "discretised logistic": binary(
        "-log(sigmoid((label + 0.5 - pred)/s) - sigmoid((label - 0.5 - pred)/s))", label=(0, 3), s=1.25
    ),
}

LIKELIHOODS = {
    "Tobit": likelihood(
        f"{NORMAL}; -log(where(c == 1, 1 - normal_cdf((label - pred)/s), normal(label, pred, s)))",
        pred=PROBITS,
        label=[0.5],
        c=[0, 1],
        s=1.25,
    ),
    "truncated normal": likelihood(
        f"{NORMAL}; -log(normal(label, pred, 1)/normal_cdf(pred))", pred=[-6, 0.7, 38], label=[0.5]
    ),
    "contaminated normal": likelihood(
        f"{NORMAL}; -log((1 - e)*normal(label, pred, 1) + e*normal(label, pred, s))",
        pred=[-900, -90, -7.5, 0.4, 40],
        label=[0],
        e=0.1,
        s=3,
    ),
    "mixture with a weight of 0": likelihood(
        f"{NORMAL}; -log(w*normal(label, pred, 1) + (1 - w)*normal(label, -pred, 2))",
        pred=[-90, 0.4, 40],
        label=[35],
        w=[0, 0.3, 1],
    ),
    "mixture density": likelihood(
        f"{NORMAL}; -log(sum(softmax(pred[0:2])*normal(label, pred[2:4], exp(pred[4:6]))))",
        pred=[[0.1, -0.2, 1, -1, 0.3, -0.4], [120, -120, 90, 0, 0, 0], [0, 1, 200, -300, 0.5, -2]],
        label=[0.5],
    ),
    "normal, by its variance": likelihood(
        "v = exp(pred[1]); log(sqrt(2*pi*v)) + (label - pred[0])^2/(2*v)",
        pred=LOCATIONS_AND_LOG_SCALES,
        label=[0],
    ),
    "normal, by a softplus scale": likelihood(
        f"{NORMAL}; -log(normal(label, pred[0], softplus(pred[1])))", pred=LOCATIONS_AND_LOG_SCALES, label=[0]
    ),
    "Laplace": likelihood(
        "b = exp(pred[1]); -log(exp(-abs(label - pred[0])/b)/(2*b))", pred=LOCATIONS_AND_LOG_SCALES, label=[0]
    ),
    "Student's t": likelihood(
        "s = exp(pred[1]); -log((1 + ((label - pred[0])/s)^2/n)^(-(n + 1)/2)/s)",
        pred=[*LOCATIONS_AND_LOG_SCALES, [1e9, 0]],
        label=[0],
        n=30,
    ),
    "logistic density": binary("z = exp(-(label - pred)); -log(z/(1 + z)^2)"),
    "Gumbel": binary("z = label - pred; -log(exp(-z)*exp(-exp(-z)))", pred=[-800, -110, 0.7, 9]),
    "Poisson mass": likelihood(
        "-log(pred^label*exp(-pred)/exp(lgamma(label + 1)))",
        pred=[1e-3, 2.5, 900],
        label=[0, 3, 200],
        digits=200,
    ),
    "Poisson, by softplus": binary("m = log(1 + exp(pred)); m - label*log(m)", label=(0, 3)),
    "zero-inflated Poisson": likelihood(
        "z = sigmoid(pred[0]); m = exp(pred[1]); "
        "-log(z*(label == 0) + (1 - z)*m^label*exp(-m)/exp(lgamma(label + 1)))",
        pred=[[0.2, 0.7], [-110, 5], [110, -110], [-800, 9], [40, 2]],
        label=[0, 7],
    ),
    "zero-truncated Poisson": binary(
        "m = exp(pred); log(exp(m) - 1) - label*log(m)", pred=LOG_MEANS, label=(1, 4)
    ),
    "negative binomial": binary(
        "m = exp(pred); p = m/(k + m); lgamma(k) - lgamma(label + k) - k*log(1 - p) - label*log(p)",
        pred=[-110, -2.5, 4, 110],
        label=(0, 7),
        k=2.5,
        digits=250,
    ),
    "negative binomial, nearly Poisson": binary(
        "m = exp(pred); lgamma(k) - lgamma(label + k) - k*log(k/(k + m)) - label*log(m/(k + m))",
        pred=[-2.5, 0.7, 4],
        label=(0, 7),
        k=1e6,
        digits=200,
    ),
    "negative binomial, learned dispersion": likelihood(
        "m = exp(pred[0]); k = exp(pred[1]); "
        "lgamma(k) - lgamma(label + k) - k*log(k/(k + m)) - label*log(m/(k + m))",
        pred=[[0.7, 0.2], [1.5, 14], [0.6, 38], [-110, 1], [110, -3]],
        label=[0, 7],
        digits=250,
    ),
    "geometric, by a row's own k": binary(
        "m = exp(pred); -log(k/(k + m)) - label*log(m/(k + m))", k=[0.5, 3]
    ),
    "gamma": binary("m = exp(pred); label/m + log(m)", pred=[-40, 0.7, 120, 800], label=(0.5,)),
    "Pearson": binary("m = exp(pred); (label - m)^2/m", pred=[-60, 0.7, 60], label=(0.5,)),
    "Tweedie": binary(
        "m = exp(pred); m^(2 - p)/(2 - p) - label*m^(1 - p)/(1 - p)", pred=[-110, 0.7, 110], p=1.5
    ),
    "Weibull survival": binary(
        "s = exp(pred); survival = exp(-(t/s)^k); "
        "-label*log(k/s*(t/s)^(k - 1)*survival) - (1 - label)*log(survival)",
        pred=[-9, 0.7, 110, 800],
        t=[3],
        k=1.5,
    ),
    "Weibull, with long times": likelihood(
        "z = (label/exp(pred[0]))^exp(pred[1]); z - log(exp(pred[1])/label) - log(z)",
        pred=[[10.22, 2.42], [8, 3], [-3, -1]],
        label=[3250],
    ),
    "log-normal survival": likelihood(
        "-log(0.5 - 0.5*erf((log(label) - pred)/(s*sqrt(2))))", pred=PROBITS, label=[2], s=1.1
    ),
    "log-logistic survival": binary("-log(1/(1 + (label/exp(pred))^k))", label=(2.5,), k=1.5, digits=700),
}

CLASSES = {
    "softmax with a temperature": likelihood(
        "p = exp(pred/t)/sum(exp(pred/t)); -sum(label*log(p))", pred=SCORES, label=ONE_HOT, t=0.07
    ),
    "InfoNCE": likelihood("-log(exp(pred[0]/t)/sum(exp(pred/t)))", pred=SCORES, t=0.07),
    "log of the sum": likelihood("log(sum(exp(pred))) - pred[label]", pred=SCORES, label=[0, 2]),
    "shifted by hand": likelihood(
        "e = exp(pred - max(pred)); -log(e[label]/sum(e))", pred=SCORES, label=[0, 2]
    ),
    "true class by a sum": likelihood("-log(sum(label*softmax(pred)))", pred=SCORES, label=ONE_HOT),
    "focal by index": likelihood(
        "p = softmax(pred)[label]; -(1 - p)^g*log(p)", pred=SCORES, label=[0, 2], g=0.5
    ),
    "focal by a sum": likelihood(
        "p = sum(onehot(label)*softmax(pred)); -(1 - p)^g*log(p)", pred=SCORES, label=[0, 2], g=0.5
    ),
    "negative learning": likelihood(
        "-sum(label*log(1 - softmax(pred)))", pred=SCORES, label=ONE_HOT, digits=900
    ),
    "distillation": likelihood(
        "q = softmax(label/t); t^2*sum(q*log(q/softmax(pred/t)))", pred=SCORES, label=SCORES[1:4], t=2
    ),
    "softmax entropy": likelihood("p = softmax(pred); -sum(p*log(p))", pred=SCORES),
    "Jensen-Shannon": likelihood(
        "p = softmax(pred); m = (p + label)/2; sum(p*log(p/m) + label*log(label/m))/2",
        pred=SCORES,
        label=[[0.2, 0.8, 0]],
    ),
    "balanced softmax": likelihood(
        "-log((n*exp(pred))[label]/sum(n*exp(pred)))", pred=SCORES, label=[0, 2], n=np.array([[100, 5, 1]])
    ),
    "additive margin": likelihood(
        "own = exp(s*(pred[label] - m)); -log(own/(own + sum((1 - onehot(label))*exp(s*pred))))",
        pred=[[0.9, -0.9, 0.1], [-1, 1, 0.99]],
        label=[0, 2],
        s=128,
        m=0.35,
    ),
    "multi-label ranking": likelihood(
        "log(1 + sum((1 - label)*exp(pred))*sum(label*exp(-pred)))", pred=SCORES, label=[[1, 0, 0], [1, 0, 1]]
    ),
    "supervised contrastive": likelihood(
        "-log(sum(label*exp(pred))/sum(exp(pred)))", pred=SCORES, label=[[0, 1, 1], [1, 0, 0]]
    ),
    "Boltzmann mean": likelihood("(sum(pred*exp(pred))/sum(exp(pred)) - 1)^2", pred=SCORES[:3]),
    "mean pooling": binary(f"p = mean(sigmoid(pred)); {BCE}", pred=SCORES[1:] + BAGS),
    "max pooling": binary(f"p = max(sigmoid(pred)); {BCE}", pred=SCORES[1:] + BAGS),
    "label proportions": batch("p = batch_mean(sigmoid(pred)); -log(1 - p)", [120, 118, 130], [0, 0, 0]),
    "softmax over its mean": likelihood("-log(exp(pred)/mean(exp(pred)))[label]", pred=SCORES, label=[0, 2]),
    "Hellinger": likelihood("sum((sqrt(softmax(pred)) - sqrt(label))^2)", pred=SCORES, label=ONE_HOT),
    "ListMLE": likelihood("sum(log(cumsum(exp(pred))) - pred)", pred=SCORES[:3] + SCORES[4:5]),
    "softmax across the batch": batch(
        "-label*log(exp(pred)/batch_sum(exp(pred)))", [800, 790, -800, 805], [1, 0, 0.5, 0]
    ),
    "softmax across the batch, far down": batch(
        "e = exp(pred/0.1); -batch_sum(label*log(e/batch_sum(e)))", [-90, -95, -89, -200], [0, 1, 0, 0]
    ),
    "Donsker-Varadhan": batch(
        "log(batch_mean((1 - label)*exp(pred))) - batch_mean(label*pred)", [900, 120, -3, 118], [1, 0, 1, 0]
    ),
    "tilted risk": batch("log(batch_mean(exp(2*(pred - label)^2)))/2", [30, -2, 0.5, 29.9], [0, 1, 0, 0]),
}

CASES = ROBUST | BINARY | LIKELIHOODS | CLASSES
