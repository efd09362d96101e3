"""Whatever is changed in a model, converting it gives a file or an nnferry error, and an error loses nothing."""

import random

import pytest
from robustness.mutation import mutated
from robustness.seeds import BUILDERS, seeds
from support import ALL_TARGETS

import nnferry

EARLIER = b"an earlier output"
RUNS = 80


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("format", BUILDERS)
def test_a_changed_model_is_converted_or_refused(format, tmp_path):
    rng, converted = random.Random(0), 0
    for index in range(RUNS):
        sample, folder, target = mutated(rng.choice(seeds(format)), rng), tmp_path / str(index), rng.choice(ALL_TARGETS)
        folder.mkdir()
        (folder / f"out.{target}").write_bytes(EARLIER)
        try:
            sample.convert(folder, target)
            converted += 1
            assert (folder / f"out.{target}").read_bytes() != EARLIER
        except nnferry.Error:
            assert (folder / f"out.{target}").read_bytes() == EARLIER
        assert {path.name for path in folder.iterdir()} == {"source", f"out.{target}"}
    assert 0 < converted < RUNS, "the changes must reach both the checks and the writers"
