"""Update rules and their state."""

from lossdsl.models.engine.network import Network

OPTIMIZERS = ("sgd", "rmsprop", "adam", "adamw")


class Optimizer:
    """PyTorch's rule of that name. It keeps its moments from one `Trainer` to the next, and pickles.

    `momentum` applies to sgd and rmsprop. Weight decay spares the learned scalars.
    The rule sees the gradient of `gradient_scale * loss`, which can bring a loss in any units to order 1.
    """

    def __init__(
        self,
        network: Network,
        name: str,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        gradient_scale: float = 1.0,
    ) -> None:
        raise NotImplementedError
