"""A fitted model's predictions, laid out as columns or as a picture."""

from typing import Any

import numpy as np

from lossdsl.data import Table
from lossdsl.data.table import Array
from lossdsl.models.model import Model


def prediction_columns(model: Model, features: Table) -> dict[str, Array]:
    if model.classes_ is not None:
        pred = model.predict(features).reshape(len(features), -1)
        names = _class_names(model)
        shares = model.task_.probabilities(pred).T
        probabilities = {f"probability_{name}": share for name, share in zip(names, shares, strict=True)}
        return {"class": np.array(names, dtype=object)[model.task_.chosen(pred)], **probabilities}
    outputs = model.predict(features).reshape(len(features), -1).T
    if len(outputs) == 1:
        return {"prediction": outputs[0]}
    targets = model.task_.targets
    by_target = targets is not None and targets.named and len(targets.names) == len(outputs)
    suffixes: Any = targets.names if targets and by_target else range(len(outputs))
    return {f"prediction_{suffix}": values for suffix, values in zip(suffixes, outputs, strict=True)}


def plot_run(path: str, model: Model, features: Table, labels: Table | None, rows_name: str) -> None:
    from lossdsl.analysis.plots import Confusion, Scatter, plot_training

    task = model.task_
    fits: list[Scatter | Confusion] = []
    if labels is not None and task.targets is not None:
        pred = model.predict(features).reshape(len(features), -1)
        label = task.targets.encode(labels)
        names = task.targets.names
        if model.classes_ is not None:
            fits.append(
                Confusion(_class_names(model), task.actual(task.targets.expand(label)), task.chosen(pred))
            )
        elif len(names) == 1 and not any(output is not None for output in task.estimates):
            outputs = {f"pred[{index}]": values for index, values in enumerate(pred.T[:10])}
            fits.append(Scatter(names[0], label[:, 0], outputs, comparable=False))
        else:
            for index, name in enumerate(names[: pred.shape[1]]):
                output = task.estimates[index] if index < len(task.estimates) else None
                values = pred[:, index if output is None else output]
                fits.append(Scatter(name, label[:, index], {name: values}, comparable=output is not None))
    plot_training(
        path, model.history_, model.best_epoch_, fits, f"Fit on the {rows_name} rows", model.step_name
    )


def _class_names(model: Model) -> list[str]:
    classes = np.asarray(model.classes_).tolist()
    return [str(name).removesuffix(".0") if isinstance(name, float) else str(name) for name in classes]
