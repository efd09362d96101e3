"""Whatever is changed in a model, converting it gives a file or an nnferry error, and an error loses nothing."""

import random

import pytest
from robustness.mutation import mutated
from robustness.seeds import BUILDERS, seeds

import nnferry

EARLIER = b'an earlier output, with "producer": "nnferry"'
RUNS = 80


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("format", BUILDERS)
def test_a_changed_model_is_converted_or_refused(format, tmp_path):
    rng, converted = random.Random(0), 0
    for index in range(RUNS):
        sample, folder = mutated(rng.choice(seeds(format)), rng), tmp_path / str(index)
        target = rng.choice(sample.targets)
        earlier = folder / (f"out.{target}" + "/llm_config.json" * (target == "mnnllm"))
        earlier.parent.mkdir(parents=True)
        earlier.write_bytes(EARLIER)
        try:
            sample.convert(folder, target)
            converted += 1
            assert earlier.read_bytes() != EARLIER
        except nnferry.Error:
            assert earlier.read_bytes() == EARLIER
        assert {path.name for path in folder.iterdir()} == {"source", f"out.{target}"}
    assert 0 < converted < RUNS, "the changes must reach both the checks and the writers"
