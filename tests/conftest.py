import gc
import os

import pytest

from nnferry.ir.check import BrokenGraphError, check
from nnferry.passes import sequence

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def check_after_pass(graph, name):
    try:
        check(graph)
    except BrokenGraphError as error:
        error.add_note(f"after the pass {name!r}")
        raise


@pytest.fixture(autouse=True)
def checked_passes(monkeypatch):
    """Every pass of `optimize` and of each target's `lower` must leave the graph well formed."""
    monkeypatch.setattr(sequence, "OBSERVERS", [check_after_pass])


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """A conversion may end in a full collection, which takes seconds if it walks PyTorch's and TensorFlow's objects."""
    gc.collect()
    gc.freeze()
