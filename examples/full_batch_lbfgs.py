"""Two spirals under logit cross-entropy: full-batch Adam, then SciPy's L-BFGS through `value_and_grad`."""

import numpy as np
from scipy.optimize import minimize

import lossdsl

generator = np.random.default_rng(0)
y = generator.integers(2, size=600)
turn = generator.uniform(1, 9, size=600)
X = turn[:, None] * np.column_stack([np.cos(turn + np.pi * y), np.sin(turn + np.pi * y)])
X += 0.2 * generator.normal(size=X.shape)

model = lossdsl.MLP(
    "log(1 + exp(pred)) - label*pred", hidden=(32, 16), activation="tanh", batch_size=None,
    epochs=100, validation_split=0, dtype="float64",
)  # fmt: skip
after_adam = model.fit(X, y).evaluate(X, y)


def flattened(layers):
    return np.concatenate([array.ravel() for layer in layers for array in layer])


def assign(flat):
    shapes = [array.shape for layer in model.weights_ for array in layer]
    pieces = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    arrays = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
    model.weights_ = list(zip(arrays[::2], arrays[1::2], strict=True))


def loss_and_gradient(flat):
    assign(flat)
    value, gradients = model.value_and_grad(X, y)
    return value, flattened(gradients)


result = minimize(
    loss_and_gradient, flattened(model.weights_), jac=True, method="L-BFGS-B", options={"maxiter": 300}
)
assign(result.x)
after_lbfgs = model.evaluate(X, y)
for name, scores in {"Adam": after_adam, "L-BFGS": after_lbfgs}.items():
    print(f"after {name:6}: loss {scores['loss']:.5f}, accuracy {scores['accuracy']:.3f}")
