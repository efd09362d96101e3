"""Hand out spare bytes to the weights where they lower the loss most."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

from nnferry.backend.quant_support import Scheme
from nnferry.ir import Value
from nnferry.support.record import Record


class Choice(Record):
    scheme: Scheme
    bytes: float


def allocate(
    choices: Mapping[Value, Sequence[Choice]], losses: Mapping[Value, float], budget: float
) -> dict[Value, Scheme]:
    """The choices go from the narrowest up, and `losses` are those of the narrowest. Each bit quarters a loss."""
    values = list(choices)
    taken = {value: own[0] for value, own in choices.items()}
    offers: list[tuple[float, int, int]] = []

    def loss(value: Value, choice: Choice) -> float:
        return losses[value] * float((2 ** choices[value][0].scheme.bits - 1) / (2**choice.scheme.bits - 1)) ** 2

    def offer(index: int) -> None:
        value, now = values[index], taken[values[index]]
        for position, wider in enumerate(choices[value]):
            if wider.scheme.bits > now.scheme.bits and losses[value] > 0:
                gain = (loss(value, now) - loss(value, wider)) / max(wider.bytes - now.bytes, 1)
                heapq.heappush(offers, (-gain, index, position))
                return

    for index in range(len(values)):
        offer(index)
    while offers:
        _, index, position = heapq.heappop(offers)
        value = values[index]
        if (price := choices[value][position].bytes - taken[value].bytes) <= budget:
            taken[value], budget = choices[value][position], budget - price
            offer(index)
    return {value: choice.scheme for value, choice in taken.items()}
