"""Hypothesis strategies for random formulas."""

from hypothesis import strategies as st

NUMBERS = ["1", "2", "0.5", "3", "0.25", "1.5"]
# Each is defined for every argument, so that most formulas have a value.
SMOOTH = [
    *(
        f"{name}({{}})"
        for name in [
            "sigmoid",
            "tanh",
            "softplus",
            "log_sigmoid",
            "logcosh",
            "sin",
            "cos",
            "atan",
            "asinh",
            "erf",
            "erfc",
        ]
    ),
    *("normal_cdf({})", "log_normal_cdf({})", "square({})", "(-{})", "(1 - {})", "(1 + {})", "{}^2", "{}^3"),
    *(
        "exp(sin({}))",
        "exp(-{}^2)",
        "exp({}/4)",
        "expm1(tanh({}))",
        "cosh(atan({}))",
        "sinh(cos({}))",
        "2^atan({})",
    ),
    *("sqrt(1 + {}^2)", "log(1 + {}^2)", "log1p(exp({}))", "log(sigmoid({}))", "log(1 - sigmoid({}))"),
    *("lgamma(softplus({}))", "digamma(1 + {}^2)", "atanh(sin({})/2)", "(1/(1 + exp({})))", "sigmoid({})^a"),
]
KINKED = ["abs({})", "relu({})", "clip({}, -0.7, 1.1)", "abs({})^1.5", "sign({})", "floor(1.37*{} + 0.123)"]
PARTIAL = ["log({})", "sqrt({})", "{}^a", "log1p({})", "logit({})", "exp(log({}))", "sqrt({})^2", "atanh({})"]
BINARY = [
    "({} + {})",
    "({} - {})",
    "({}*{})",
    "({}/(2 + {}^2))",
    "({}/exp({}))",
    "logaddexp({}, {})",
    "hypot({}, {})",
]
BINARY += [
    "max({}, {})",
    "min({}, {})",
    "where(label > 0.1, {}, {})",
    "((pred < 0.3)*{} + {})",
    "log(exp({}) + sigmoid({}))",
]
ACROSS_OUTPUTS = [
    f"{name}({{}} + pred)"
    for name in ["sum", "mean", "max", "min", "logsumexp", "softmax", "log_softmax", "norm", "cumsum"]
]
ACROSS_OUTPUTS += [
    "({}*pred)[0]",
    "({} - pred)[k]",
    "sum(({} + pred)[1:3]^2)",
    "(onehot(k)*{})",
    "dot({} + pred, label)",
]
ACROSS_OUTPUTS += ["log(1 - softmax({} + pred))", "log(sum(label^2*exp({} + pred)))"]
ACROSS_ROWS = [
    "batch_mean({})",
    "batch_sum({}/4)",
    "log(batch_sum(exp({})))",
    "(exp({})/batch_sum(exp(pred)))",
]


def formulas(unary=SMOOTH + KINKED, leaves=("pred", "pred", "label", "a", "(pred - label)"), depth=3):
    """Each is `depth` operations deep along one path, and uses `pred`."""

    @st.composite
    def expression(draw, levels, leading):
        if levels == 0:
            return draw(
                st.sampled_from(
                    ["pred", "(pred - label)", "(label*pred)"] if leading else [*leaves, *NUMBERS]
                )
            )
        template = draw(st.sampled_from(unary) | st.sampled_from(BINARY))
        first = draw(expression(levels - 1, leading))
        args = [first, draw(expression(draw(st.integers(0, levels - 1)), False))][: template.count("{}")]
        return template.format(*(f"({arg})" if "^" in arg else arg for arg in draw(st.permutations(args))))

    return expression(depth, True)
