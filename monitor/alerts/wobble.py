"""Wobble: how much a check moves by itself, beyond sampling noise and its rhythm.

It is learned for each level from the residuals of neighbouring blocks. Their squared difference,
less what sampling explains, is four times the variance of the movements of that length. A span
averages out all faster movements, so its wobble is the sum over its own level and the slower ones.

Trouble must not be learned as wobble. Wobble goes both ways, while decay or a new model goes one
way, so it counts only as far as both rises and falls show it. An incident is one large move, so a
move counts for at most CLIP times the usual one. A pair is taken in only when it is two blocks old,
so that a drop has had time to fire. And what has paged counts only for a check that is known to
be restless: on a calm stream it was an incident, but on a restless one it may be the tail.
"""

import math
from typing import Any

from numpy.typing import NDArray

from monitor.alerts.arrays import KEPT
from monitor.compiled import inner_kernel
from monitor.stats.metrics import MIN_EVIDENCE

CLIP = 3.0
RESTLESS = 1 / 5  # of a metric's `most_wobble`: the deviation that reaches it at the usual z
MEMORY = 2000  # pairs of blocks, at each level

# Movements too slow to have been seen in WELL_SEEN blocks are taken to have FADE times the variance
# of the next faster ones. 0.5 would be independent noise, and 1 a memory without end.
WELL_SEEN = 8
FADE = 0.7


@inner_kernel
def learn_wobble(wobble: Any, earlier: Any, later: Any) -> None:
    """Take in the readings of two neighbouring blocks."""
    move = (later["share"] - later["expected"]) - (earlier["share"] - earlier["expected"])
    if min(earlier["size"], later["size"]) < MIN_EVIDENCE or math.isnan(move):
        return
    usual = later["expected"]
    coin = max(usual * (1 - usual), 1 / (earlier["size"] + later["size"]))
    noise = coin * (1 / earlier["size"] + 1 / later["size"])
    # The pair counts by the inverse of its squared difference's variance, were there no wobble.
    weight = 1 / (noise * noise)
    usual_square = noise
    if wobble["weight"] > 0:
        usual_square = max(noise, (wobble["rises"] + wobble["falls"]) / wobble["weight"])
    square = min(move * move, CLIP * CLIP * usual_square)
    keep = 1 - 1 / MEMORY
    wobble["weight"] = keep * wobble["weight"] + weight
    wobble["noise"] = keep * wobble["noise"] + weight * noise
    wobble["rises"] = keep * wobble["rises"] + (weight * square if move > 0 else 0.0)
    wobble["falls"] = keep * wobble["falls"] + (weight * square if move < 0 else 0.0)


@inner_kernel
def _shown(seen: Any) -> float:
    """The variance of one level's movements, as far as it is beyond doubt."""
    if seen["weight"] == 0:
        return 0.0
    excess = seen["rises"] + seen["falls"] - seen["noise"]
    # The lesser side must show a quarter of the excess, where its fair share is a half.
    lesser_excess = min(seen["rises"], seen["falls"]) - seen["noise"] / 2
    both_ways = min(excess, 4 * lesser_excess) / seen["weight"]
    doubt = 2 * math.sqrt(2 / seen["weight"])  # two standard errors
    return float(max(0.0, both_ways - doubt) / 4)


@inner_kernel
def wobble_variance(wobble: NDArray[Any], s: int, c: int, steps: int, history: int) -> float:
    """The harmless variance of a span of `steps`, for a series that has seen `history` steps."""
    summed = variance = 0.0
    for level in range(len(wobble)):
        variance *= FADE if history >> level < WELL_SEEN else 0.0
        if history >> level > KEPT:
            variance = max(variance, _shown(wobble[level, s, c]))
        if 2 << level > steps:
            summed += variance
    return summed
