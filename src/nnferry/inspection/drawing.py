"""Place the boxes and edges of a graph's drawing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

Point = tuple[float, float]

COLUMN, ROW = 190, 70
_LONGEST_ROUTED = 48  # in rows; routing an edge costs a placeholder in each row that it crosses


@dataclass(frozen=True)
class Drawing:
    centers: list[Point]
    edges: list[tuple[int, int, list[Point]]]  # from, to, and the bends between


def lay_out(count: int, edges: Sequence[tuple[int, int]]) -> Drawing:
    """A layered layout, from the top down, of boxes numbered in running order."""
    try:
        from fast_sugiyama import from_edges
    except ImportError:  # it is an extra
        return _plain_layout(count, edges)

    routed = _short_edges(count, edges)
    places: dict[int, Point] = {}
    bends: dict[tuple[int, int], list[Point]] = {}
    left = 0.0
    for points, width, height, links in (
        from_edges(routed, vertex_spacing=COLUMN, dummy_vertices=True) if routed else []
    ):
        local = {int(box): (left + x, (height - y) * ROW / COLUMN) for box, (x, y) in points}
        places |= {box: place for box, place in local.items() if box < count}
        onward = {int(start): int(end) for start, end in links or [] if int(start) >= count}
        for start, end in ((int(start), int(end)) for start, end in links or [] if int(start) < count):
            path = []
            while end >= count:
                path.append(local[end])
                end = onward[end]
            bends[start, end] = path
        left += width + COLUMN
    for row, box in enumerate(box for box in range(count) if box not in places):
        places[box] = (left, row * ROW)
    return Drawing([places[box] for box in range(count)], [(*edge, bends.get(edge, [])) for edge in edges])


def _plain_layout(count: int, edges: Sequence[tuple[int, int]]) -> Drawing:
    """Each box one row below the lowest that it reads, with straight edges that may cross."""
    filled: Counter[int] = Counter()
    centers: list[Point] = []
    for row in _depths(count, edges):
        centers.append((filled[row] * COLUMN, row * ROW))
        filled[row] += 1
    return Drawing(centers, [(start, end, []) for start, end in edges])


def _depths(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    depths = [0] * count
    for start, end in sorted(edges, key=lambda edge: edge[1]):
        depths[end] = max(depths[end], depths[start] + 1)
    return depths


def _short_edges(count: int, edges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """All but the far-reaching edges, such as a mask that every layer reads. Each box keeps its nearest user."""
    depth, nearest = _depths(count, edges), [count] * count
    for start, end in edges:
        nearest[start] = min(nearest[start], end)
    return [
        (start, end) for start, end in edges if end == nearest[start] or depth[end] - depth[start] <= _LONGEST_ROUTED
    ]
