"""What older releases of a runtime lack or get wrong, and the way round each."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.target import Predicate
from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, Graph, Node
from nnferry.options import Release
from nnferry.passes.rewrite import Rule
from nnferry.support.record import Record


class Gap(Record):
    closed_in: Release
    affects: Predicate
    avoid: Rule


def is_within(oldest: Release | None, needed: Release) -> bool:
    """Whether a file for that oldest release, if one was asked for, may need this one."""
    return oldest is None or oldest >= needed


def needed_release(graph: Graph, gaps: Sequence[Gap], floor: Release) -> Release:
    nodes = list(graph.all_nodes())
    return max((gap.closed_in for gap in gaps if any(map(gap.affects, nodes))), default=floor)


def avoiding(gaps: Sequence[Gap], oldest: Release | None) -> list[Rule]:
    """A rule for each gap that the release has."""

    def guarded(gap: Gap) -> Rule:
        return lambda b, node: gap.avoid(b, node) if gap.affects(node) else None

    return [guarded(gap) for gap in gaps if not is_within(oldest, gap.closed_in)]


def refuse(reason: str) -> Rule:
    def rule(b: Builder, node: Node) -> None:
        raise UnsupportedError(reason)

    return rule
