"""What every reader does around its nodes: name the one at fault, and refuse all that cannot be read in one message.

with reading(path, "ONNX", options):
    walk = Walk()
    for node in nodes:
        with walk.at(b, node.label, node.op_type):
            ...
    walk.finish()
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nnferry.errors import InvalidModelError, LimitError, UnsupportedError
from nnferry.ir import Builder, ShapeError
from nnferry.options import ReadOptions
from nnferry.support.refusals import Cause, refusal


class RefusedNodesError(UnsupportedError):
    """All that cannot be read in one graph. The walk of the graph around it adds this to its own."""

    def __init__(self, causes: Sequence[Cause]) -> None:
        super().__init__("; ".join(f"{reason}: at {node}" for reason, node in causes[:3]))
        self.causes = causes


class InvalidNodeError(ShapeError):
    """It names the node at fault, so the walks around that node pass it on as it is."""


class Walk:
    """One pass over a graph's nodes, which goes on after a node is refused."""

    def __init__(self, describe: Callable[[str, str], str] = "{}: {}".format) -> None:
        """`describe` words a refusal, given the operator and the reason."""
        self._describe = describe
        self.causes: list[Cause] = []
        self.unknown: set[Hashable] = set()  # the tensors that refused nodes would have made

    @contextmanager
    def at(self, b: Builder, node: str, operator: str, outputs: Iterable[Hashable] = ()) -> Iterator[None]:
        """Read one node. If it is refused, the rest of the block is skipped and the walk goes on."""
        b.source = node
        try:
            yield
        except (LimitError, InvalidNodeError):
            raise
        except RefusedNodesError as error:
            self.causes += error.causes
            self.unknown.update(outputs)
        except UnsupportedError as error:
            self.causes.append((self._describe(operator, error.reason_at(node)), node))
            self.unknown.update(outputs)
        except InvalidModelError as error:
            raise InvalidNodeError(error.reason_at(node)).at(node) from None

    def finish(self) -> None:
        if self.causes:
            raise RefusedNodesError(self.causes)


@contextmanager
def reading(path: Path, title: str, options: ReadOptions, nodes: str = "operators") -> Iterator[None]:
    """Word the errors of a whole file. `title` is its format's, and `nodes` is what that format calls them."""
    try:
        yield
    except RefusedNodesError as error:
        raise refusal(f"{path} has {nodes} that cannot be converted", error.causes) from None
    except InvalidModelError as error:
        cause = "cannot take the given inputs" if options.inputs else f"is not a valid {title} model"
        raise InvalidModelError(f"{path} {cause}: {error}") from None
