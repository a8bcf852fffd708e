"""Deals encoded rows out to a Dask cluster's workers, which train on them and average their weights.

A hand is a block of rows drawn from the whole table. A lane is one worker's hands, and its copy of the
network. Only weights and sums reach the client. If a worker dies, Dask deals its hands again.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import dask
import distributed
import numpy as np

from lossdsl.cluster import results
from lossdsl.models.engine import OPTIMIZERS, Optimizer
from lossdsl.models.engine.team import forward_work
from lossdsl.models.partitioned.blocks import (
    Block,
    Coder,
    Findings,
    Scoring,
    Stepping,
    Steps,
    height_of,
    joined,
    rows_of,
)
from lossdsl.models.partitioned.dataset import Dataset, Shard, added, added_by_dask
from lossdsl.models.partitioned.pieces import MOST_CELLS
from lossdsl.models.partitioned.scoring import Scorer, Tally, adds_up

_HAND_BYTES = 128 << 20
# So many shards, spread through the table, give to each hand. All to all would take too many tasks.
_SOURCES_OF_A_HAND = 64
# Copies that start from random weights part ways at once, so the first rounds are short.
_FIRST_ROUND_STEPS, _ROUND_GROWTH = 16, 0.25
# About a quarter of a second, in the engine's unit of work, beside a round trip of some milliseconds.
_ROUND_WORK, _FEWEST_ROUND_STEPS = 4e8, 64
_FEWEST_ROWS_FOR_STATISTICS = 32

# Some rows of one hand.
_Turn = tuple[Any, slice]


@dataclass(frozen=True)
class _Factors:
    """They make a lane's sum stand for the whole batch's, and an epoch's weight decay what it would be."""

    loss: float
    decay: float


@dataclass(frozen=True)
class Hands:
    """Each of `lanes` lists the futures of its hands, with their heights. `sent_coder` is a future too."""

    client: Any
    coder: Coder
    sent_coder: Any
    lanes: list[list[tuple[Any, int]]]

    @property
    def height(self) -> int:
        return sum(height for lane in self.lanes for _, height in lane)

    def train(self, optimizer: Optimizer, stepping: Stepping) -> Iterator[Steps]:
        generator = np.random.default_rng([stepping.seed, stepping.epoch])
        queues = [_epoch_of(lane, generator if stepping.shuffle else None) for lane in self.lanes]
        shared, factors = self._shared(stepping, optimizer)
        each = [replace(shared, seed=shared.seed + lane) for lane in range(len(queues))]
        done, shortest = 0, min(sum(height for _, height in lane) for lane in self.lanes)
        while done < shortest:
            rows = _round_steps(optimizer, shared.batch_size) * shared.batch_size
            # The last round takes all that is left, and is never a short one.
            rows = self.height if done + 1.5 * rows > shortest else rows
            tasks = [
                (_next_turns(queue, rows), optimizer, own, factors)
                for queue, own in zip(queues, each, strict=True)
            ]
            copies, steps = zip(*results(self.client, self._in_lanes(_train, tasks)), strict=True)
            optimizer.take_mean_of(copies, [own.rows for own in steps])
            done += rows
            yield added(steps)

    def score(self, scoring: Scoring, most_rows: int | None) -> dict[str, float]:
        rows = self.height if most_rows is None or self.height <= most_rows else most_rows // len(self.lanes)
        tasks = [(_next_turns(_epoch_of(lane, None), rows), scoring) for lane in self.lanes]
        total = self.client.submit(
            _finish, self.sent_coder, self._in_lanes(_tally, tasks), scoring.scorer, pure=False
        )
        return dict(results(self.client, [total])[0])

    def _shared(self, stepping: Stepping, optimizer: Optimizer) -> tuple[Stepping, _Factors]:
        """The lanes share each batch, so that an epoch has as many steps as on one machine."""
        lanes, whole, rule = len(self.lanes), stepping.batch_size, OPTIMIZERS[optimizer.rule]
        is_sum, shares = self.coder.reduction == "sum", lanes
        if not adds_up(self.coder.recipe.loss, self.coder.reduction):
            # A batch's statistics need many rows, and what counts once in a sum can't be shared at all.
            shares = 1 if is_sum or whole < 2 * _FEWEST_ROWS_FOR_STATISTICS else min(lanes, 2)
        # Fewer steps must be longer. Adam and RMSProp also divide by a noise that sharing has raised.
        longer = math.sqrt(lanes / shares if rule == "sgd" else lanes)
        shared = replace(
            stepping, batch_size=-(-whole // shares), learning_rate=stepping.learning_rate * longer
        )
        decay = lanes / shares / longer if rule == "adamw" else 1
        return shared, _Factors(whole / shared.batch_size if is_sum else 1, decay)

    def _in_lanes(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        places = _places(self.client)
        return [
            self.client.submit(function, self.sent_coder, *task, pure=False, **next(places)) for task in tasks
        ]


@contextmanager
def dealt(dataset: Dataset, coder: Coder, threads: int | None) -> Iterator[tuple[Hands, Hands, Findings]]:
    """The training rows and the held-out rows. The workers keep them until the block ends."""
    client = dataset.client
    workers = max(1, len(client.nthreads()))
    # Unlike scattered data, the result of a task can be made again.
    sent_coder = client.submit(_as_it_is, coder, pure=False)
    hands, findings = _shuffle(dataset, sent_coder, coder, workers)
    try:
        stores = []
        for own in hands:
            pairs = list(zip(own, results(client, client.map(_height, own, pure=False)), strict=True))
            lanes = [[pair for pair in pairs[lane::workers] if pair[1]] for lane in range(workers)]
            stores.append(Hands(client, coder, sent_coder, [lane for lane in lanes if lane]))
        yield stores[0], stores[1], results(client, [findings])[0]
    finally:
        # A traceback could keep them for long. Cancelling would also reach tasks that the user shares.
        for future in (sent_coder, findings, *hands[0], *hands[1]):
            future.release()


def _shuffle(dataset: Dataset, sent_coder: Any, coder: Coder, workers: int) -> tuple[list[list[Any]], Any]:
    """Futures of the training hands and the held-out hands, and of the findings.

    Each shard is encoded and cut into cards, one for each hand that it gives to.
    """
    client, shares = dataset.client, (1 - coder.split.share, coder.split.share)
    deals = [_Deal.of(dataset.heights, share * coder.packed_bytes, workers) for share in shares]
    cards, destinations, findings = [], [], []
    for index, shard in enumerate(dataset.shards):
        counts = [len(deal.hands_of_shard[index]) for deal in deals]
        *own, found = dask.delayed(_encode, nout=sum(counts) + 1)(sent_coder, shard, counts, index)
        cards += own
        destinations += [
            (kind, hand) for kind, deal in enumerate(deals) for hand in deal.hands_of_shard[index]
        ]
        findings.append(found)
    # In one call, or Dask might encode a shard again for each.
    *futures, all_findings = client.compute([*cards, added_by_dask(findings, _as_it_is)])
    received = defaultdict(list)
    for destination, future in zip(destinations, futures, strict=True):
        received[destination].append(future)
    hands = [
        [
            client.submit(_gather, received[kind, hand], hand, pure=False, **place)
            for hand, place in zip(range(deal.hands), _places(client), strict=False)
        ]
        for kind, deal in enumerate(deals)
    ]
    return hands, all_findings


@dataclass(frozen=True)
class _Deal:
    """Hand h is in lane h % workers. A shard gives alike to each lane, from where the last one stopped."""

    hands: int
    hands_of_shard: list[list[int]]

    @classmethod
    def of(cls, heights: Sequence[int], row_bytes: float, workers: int) -> "_Deal":
        rows = sum(heights)
        in_a_lane = int(np.ceil(rows * row_bytes / (_HAND_BYTES * workers)))
        hands, dealt_so_far, hands_of_shard = in_a_lane * workers, 0, []
        for height in heights:
            count = workers * min(in_a_lane, -(-_SOURCES_OF_A_HAND * in_a_lane * height // rows))
            hands_of_shard.append([(dealt_so_far + card) % hands for card in range(count)])
            dealt_so_far += count
        return cls(hands, hands_of_shard)


def _places(client: Any) -> Iterator[dict[str, Any]]:
    """Each lane's worker, as a wish that Dask may overrule. Hands follow it when workers come and go."""
    wishes = [{"workers": [worker], "allow_other_workers": True} for worker in sorted(client.nthreads())]
    return cycle(wishes or [{}])


def _round_steps(optimizer: Optimizer, batch_size: int) -> int:
    usual = max(_FEWEST_ROUND_STEPS, int(_ROUND_WORK / forward_work(optimizer.network, batch_size)))
    return min(usual, max(_FIRST_ROUND_STEPS, int(_ROUND_GROWTH * optimizer.clock.steps)))


def _epoch_of(lane: list[tuple[Any, int]], generator: np.random.Generator | None) -> list[_Turn]:
    """A hand's rows are in random order already, so an epoch need only start each at a new place."""
    if generator is None:
        return [(hand, slice(0, height)) for hand, height in lane]
    turns = []
    for index in generator.permutation(len(lane)):
        hand, height = lane[index]
        start = int(generator.integers(height))
        turns += [(hand, slice(start, height))] + [(hand, slice(0, start))] * (start > 0)
    return turns


def _next_turns(queue: list[_Turn], rows: int) -> list[_Turn]:
    """Takes so many rows off the queue."""
    turns = []
    while queue and rows:
        hand, span = queue.pop(0)
        stop = min(span.stop, span.start + rows)
        turns.append((hand, slice(span.start, stop)))
        rows -= stop - span.start
        if stop < span.stop:
            queue.insert(0, (hand, slice(stop, span.stop)))
    return turns


# What follows runs on the workers.


def _as_it_is(value: Any) -> Any:
    return value


def _encode(coder: Coder, shard: Shard, counts: list[int], number: int) -> tuple[Any, ...]:
    """So many cards of the training rows, so many of the held-out rows, and the findings."""
    *kinds, findings = zip(*(part for piece in shard() for part in coder.encode(piece)), strict=True)
    generator = np.random.default_rng([coder.split.seed, number])
    cards: list[Block | None] = []
    for blocks, count in zip(kinds, counts, strict=True):
        if count and (filled := [block for block in blocks if block]):
            block = joined(filled)
            shares = np.array_split(generator.permutation(height_of(block)), count)
            cards += [rows_of(block, np.sort(shares[card])) for card in generator.permutation(count)]
        else:
            cards += [None] * count
    return *cards, added(findings)


def _gather(cards: list[Block | None], number: int) -> Block | None:
    filled = [card for card in cards if card]
    if not filled:
        return None
    block = joined(filled)
    return rows_of(block, np.random.default_rng(number).permutation(height_of(block)))


def _height(hand: Block | None) -> int:
    return height_of(hand) if hand else 0


def _loads(turns: list[_Turn], rows: int) -> Iterator[Block]:
    queue = list(turns)
    while queue:
        yield joined([rows_of(hand, span) for hand, span in _next_turns(queue, rows)])


def _own_threads(threads: int | None) -> int:
    return threads or int(distributed.get_worker().state.nthreads)


def _train(
    coder: Coder, turns: list[_Turn], sent: Optimizer, stepping: Stepping, factors: _Factors
) -> tuple[Optimizer, Steps]:
    # A task may run again, and must then start from the same weights.
    optimizer, stepping = copy.deepcopy(sent), replace(stepping, threads=_own_threads(stepping.threads))
    optimizer.gradient_scale *= factors.loss
    optimizer.weight_decay *= factors.decay
    rows = max(1, 2 * MOST_CELLS // (coder.width * stepping.batch_size)) * stepping.batch_size
    steps = added(coder.train(block, optimizer, stepping) for block in _loads(turns, rows))
    return optimizer, replace(steps, loss_sum=steps.loss_sum * factors.loss)


def _tally(coder: Coder, turns: list[_Turn], scoring: Scoring) -> Tally:
    scoring = replace(scoring, threads=_own_threads(scoring.threads))
    return added(coder.tally(block, scoring) for block in _loads(turns, max(1, MOST_CELLS // coder.width)))


def _finish(coder: Coder, tallies: list[Tally], scorer: Scorer) -> dict[str, float]:
    return scorer.finish(coder.head, added(tallies))[0]
