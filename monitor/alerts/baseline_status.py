"""What a report says about a baseline."""

from typing import Literal

from msgspec import Struct

Refusal = Literal["chance", "no_true_positives"]

REFUSALS: dict[Refusal, str] = {
    "chance": "its scores rank positives no better than chance",
    "no_true_positives": "no positive is flagged, so its precision and recall are 0",
}


class Raise(Struct, frozen=True):
    """A learned baseline was replaced by a week in which the model was far better."""

    time: int
    metric: str  # the one that was far better
    before: float
    after: float
