"""Rewrites, one to a line. One test samples them all.

A rule never fires where it would make a number out of what is undefined, so `exp(log(x))` stays
unless x is known not to be negative. `<->` vouches that both sides are defined in the same places.
A product on the left may be part of a longer one.
"""

# `pattern -> result`, or `pattern -> result if fact`. These fire wherever they match.
RULES = """
exp(log(x)) -> x
exp(x)^-1 -> exp(-x)
exp(x)^-2 -> exp(-x)^2
exp(-softplus(x)) -> sigmoid(-x)
exp(log_normal_cdf(x)) -> normal_cdf(x)
exp(log_softmax(x)) -> softmax(x)
exp(x) + exp(-x) -> 2*cosh(x)
exp(x) - exp(-x) -> 2*sinh(x)
sinh(x)/cosh(x) -> tanh(x)
log(x + sqrt(1 + x^2)) <-> asinh(x)
logaddexp(0, x) -> softplus(x)
logaddexp(x, 0) -> softplus(x)
abs(x) -> x if x >= 0
abs(x) -> -x if x <= 0
max(x, y) -> x if x >= y
max(x, y) -> y if y >= x
min(x, y) -> x if x <= y
min(x, y) -> y if y <= x
x*sign(x) -> abs(x)
x*side(x) -> abs(x)
abs(x)*side(x) -> x
yielding(yielding(x)) -> yielding(x)
rounded(rounded(x)) -> rounded(x)
masked(c, x, y) -> where(c, x, y)
where(c, x, x) -> x
where(not c, x, y) -> where(c, y, x)
where(c, where(c, x, y), z) -> where(c, x, z)
where(c, x, where(c, y, z)) -> where(c, x, z)
not not c -> c
c and c -> c
c or c -> c
c or not c -> 1
"""

# Other ways to write one term. A sum takes the way that makes it shorter.
IDENTITIES = """
softplus(x) -> x + softplus(-x)
softplus(x) -> x/2 + logcosh(x/2) + log(2)
logcosh(x) -> x + softplus(-2*x) - log(2)
logcosh(x) -> softplus(2*x) - x - log(2)
logaddexp(x, y) -> x + softplus(y - x)
logaddexp(x, y) -> y + softplus(x - y)
logaddexp(x, y) -> (x + y)/2 + logcosh((x - y)/2) + log(2)
logsumexp(x) -> x - log_softmax(x)
"""
