"""Random graphs give ONNX Runtime's answers on every target's runtime, at two sizes."""

import pytest
from properties.random_onnx import RandomGraph
from support import check_onnx


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed):
    graph = RandomGraph(seed)
    check_onnx(graph.model, graph.feeds)
