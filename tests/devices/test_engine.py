"""MNN's engine for language models gives transformers' logits on ARM, over a prompt and through its cache."""

import numpy as np
import pytest
from devices.fleet import DEVICES
from language.checkpoints import save_checkpoint, some_ids, true_logits
from language.test_families import FAMILIES

import nnferry
from nnferry.verification.language.logits import distance


@pytest.mark.parametrize("name", ["arm", "arm-fp16", "cortex-a76-fp16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_families(tmp_path, family, name):
    folder, ids = save_checkpoint(tmp_path / "source", family, **FAMILIES[family]), some_ids(43)
    nnferry.convert(folder, path := tmp_path / "o.mnnllm", quantize="w8")
    feeds = [{"ids": np.array(step)} for step in (ids[:40], *zip(ids[40:]))]
    results, _ = DEVICES[name]._replace(api="mnn_engine").run(path, feeds, ["logits"])
    assert distance(np.stack([result["logits"] for result in results]), true_logits(folder, ids)) < 0.06
