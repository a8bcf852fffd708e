"""Trains an MLP on a dataset: survey it, encode it into a store, and go through the epochs."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from lossdsl.cluster import explaining_failures
from lossdsl.data.table import counted
from lossdsl.errors import InputError
from lossdsl.models.beginning import Job
from lossdsl.models.in_memory import Fitted
from lossdsl.models.partitioned.blocks import Coder
from lossdsl.models.partitioned.dataset import Dataset
from lossdsl.models.partitioned.epochs import StoreTrainer
from lossdsl.models.partitioned.spool import spooled
from lossdsl.models.partitioned.survey import Split, Surveyor
from lossdsl.models.plan import validation_share
from lossdsl.models.recipe import Given
from lossdsl.models.reporting import Reporter
from lossdsl.models.training import train


def fit(job: Job, given: Given, validation_data: Any, reporter: Reporter) -> Fitted:
    settings = job.settings
    if settings.batch_size is None:
        raise InputError("A full batch needs all the rows in memory at once. Give batch_size as a number.")
    validation_given = None if validation_data is None else Given.of_validation(validation_data)
    dataset = Dataset.of(given)
    stored: Callable[..., Any] = spooled
    if dataset.client is not None:
        from lossdsl.models.partitioned.hands import dealt

        stored = dealt
    share = 0.0 if validation_given else validation_share(settings, len(dataset))
    split = Split(share, int(np.random.default_rng(settings.seed).integers(1 << 62)))
    where = "a part at a time" if dataset.client is None else "on the cluster"
    reporter.note(
        f"Reading {counted(len(dataset), 'row')} {where}: once for their statistics, then to shuffle them."
    )
    surveyor = Surveyor(
        job, dataset.arguments, dataset.head, len(dataset), split, validation_given is not None
    )
    beginning, height, held_out, notes = dataset.total(surveyor.survey, surveyor.begin, settings.threads)
    notes.pass_on(reporter.note)
    if held_out:
        reporter.note(f"Training on {counted(height, 'row')}, and validating on {held_out:,}.")
    learner = beginning.learner
    with explaining_failures(dataset.client), ExitStack() as stores:

        def store(own: Dataset, own_split: Split) -> Any:
            coder = Coder(
                learner.recipe,
                own.arguments,
                own.head,
                learner.network.dtype,
                settings.reduction,
                own_split,
                settings.shuffle,
            )
            first, second, findings = stores.enter_context(stored(own, coder, settings.threads))
            findings.notes.pass_on(reporter.note)
            return first, second if own_split.share else None, findings.limits

        training, validation, limits = store(dataset.for_recipe(learner.recipe), split)
        if validation_given:
            try:
                other = Dataset.of(validation_given, dataset.client).for_recipe(learner.recipe)
                validation, _, _ = store(other, replace(split, share=0))
                if not validation.height:
                    raise InputError("No row is left to score: each lacks its target or has weight 0.")
            except InputError as error:
                raise InputError(f"In the validation data: {error}") from None
        learner = replace(learner, limits=learner.limits and learner.limits + limits)
        trainer = StoreTrainer(beginning, learner, settings, training, validation)
        outcome = train(trainer, beginning, settings, validation is not None, reporter)
        return Fitted(learner, outcome, scores=None if outcome.interrupted else trainer.scores())
