import formats.mnn.writer.mnn_layer_sweeps
import formats.mnn.writer.mnn_tensor_sweeps  # noqa: F401
import pytest
from formats.mnn.writer.mnn_sweeps import SWEEPS, run_sweep


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", SWEEPS)
def test_random_graph_matches_the_evaluator(family, seed):
    run_sweep(family, seed)
