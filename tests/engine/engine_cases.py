"""Random networks and problems, and the same network in PyTorch."""

from itertools import pairwise

import numpy as np
import torch

import lossdsl
from lossdsl.ir import Shape
from lossdsl.models.engine import Network, Optimizer, Problem, Trainer
from lossdsl.objective import compile_objective

# Its threads spin, which on a busy machine makes these small cases a hundred times slower.
torch.set_num_threads(1)

SQUARED_ERROR = "(pred - label)^2"
TORCH_ACTIVATIONS = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "gelu": torch.nn.functional.gelu,
}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def random_network(widths, activation="tanh", dtype=np.float64, **settings):
    network = Network(widths, activation, dtype, **settings)
    network.weights = [
        (normal(a, b, seed=layer) / max(1, a) ** 0.5, normal(b, seed=layer) / 4)
        for layer, (a, b) in enumerate(pairwise(widths))
    ]
    return network


def make_problem(network, formula, features, constants=None, reduction="mean", **row_inputs):
    features = features if isinstance(features, dict) else {"pred": features}
    constants = constants or {}
    shapes = {name: Shape(True, network.widths[-1]) for name in features}
    shapes |= {name: Shape(True, np.size(x) // len(x)) for name, x in row_inputs.items()}
    shapes |= {name: Shape(False, np.size(x)) for name, x in (constants | network.learned).items()}
    objective = compile_objective(
        lossdsl.compile(formula),
        dtype=network.dtype,
        shapes=shapes,
        wrt=(*features, *network.learned),
        reduction=reduction,
    )
    return Problem(objective, features, row_inputs, constants)


def regression(network, rows, formula=SQUARED_ERROR, seed=1):
    features, label = (normal(rows, network.widths[end], seed=seed + 100 - end) for end in (0, -1))
    return make_problem(network, formula, features, label=label)


def make_trainer(network, problem, epochs, rate=0.01, optimizer="adam", **settings):
    return Trainer(Optimizer(network, optimizer), problem, learning_rates=[rate] * epochs, **settings)


def flat(weights):
    return np.concatenate([np.ravel(array) for layer in weights for array in layer])


class Twin:
    """A copy of a network in float64 PyTorch."""

    def __init__(self, network):
        self.network = network
        self.layers = [[self._leaf(array) for array in layer] for layer in network.weights]
        self.learned = {name: self._leaf(value) for name, value in network.learned.items()}
        self.parameters = [array for layer in self.layers for array in layer]

    @staticmethod
    def _leaf(value):
        return torch.tensor(value, dtype=torch.float64, requires_grad=True)

    def __call__(self, features):
        x = torch.tensor(features, dtype=torch.float64)
        for index, (matrix, bias) in enumerate(self.layers):
            x = (TORCH_ACTIVATIONS[self.network.activation](x) if index else x) @ matrix + bias
        x = torch.tensor(self.network.offset) + torch.tensor(self.network.scale) * x
        return torch.stack([s.sinh() if k in self.network.stretched else s for k, s in enumerate(x.T)], 1)

    def squared_error(self, problem, rows=slice(None)):
        errors = self(problem.features["pred"][rows]) - torch.tensor(problem.row_inputs["label"][rows])
        return (errors**2).mean()

    @property
    def net_weights(self):
        return torch.cat([matrix.ravel() for matrix, _ in self.layers])

    @property
    def flat(self):
        return flat([[array.detach().numpy() for array in self.parameters]])
