"""The compiled MLP training engine, on plain arrays. docs/engine.md says how it works.

A typical use:

    network = Network((13, 14, 1), "tanh", np.float32)
    network.weights = initial_weights
    problem = Problem(objective, features={"pred": X}, row_inputs={"label": y}, constants={"delta": 1.0})
    trainer = Trainer(Optimizer(network, "adam"), problem, learning_rates=[1e-3] * 100, batch_size=64)
    status = trainer.run()
    scores = predict(network, X)
"""

from lossdsl.models.engine.activations import ACTIVATIONS
from lossdsl.models.engine.epochs import Status
from lossdsl.models.engine.inference import evaluate, predict, value_and_grad
from lossdsl.models.engine.network import Network, Weights
from lossdsl.models.engine.optimizer import OPTIMIZERS, Optimizer
from lossdsl.models.engine.problem import Problem
from lossdsl.models.engine.score_loss import ScoreLoss
from lossdsl.models.engine.trainer import Trainer

__all__ = [
    "ACTIVATIONS",
    "OPTIMIZERS",
    "Network",
    "Optimizer",
    "Problem",
    "ScoreLoss",
    "Status",
    "Trainer",
    "Weights",
    "evaluate",
    "predict",
    "value_and_grad",
]
