"""Each family and each key of its configuration gives transformers' logits: as read, on the engines, and as a graph."""

import numpy as np
import pytest
from language.checkpoints import ask, change_json, read_model, save_checkpoint, some_ids, true_logits
from support import TARGETS, assert_close, load_file

import nnferry
from nnferry.samples.text import prompt_feeds
from nnferry.verification.language.logits import distance, evaluate

ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e4, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, ORIGINAL: 64}
LONG = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0, 3.0] * 2, "long_factor": [4.0] * 8}
MIXED = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 20}
MULTIPLIERS = {"embedding_multiplier": 4.0, "residual_multiplier": 0.5, "attention_multiplier": 0.1}

FAMILIES = {
    "llama": {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 24},
    "qwen2": {"rope_parameters": YARN, "use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1},
    "qwen3": {"head_dim": 32},
    "gemma": {"head_dim": 32, "num_key_value_heads": 1},
    "gemma2": GEMMA | MIXED | {"attn_logit_softcapping": None, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA | MIXED,
    "phi3": {"partial_rotary_factor": 0.5},
    "smollm3": {"no_rope_layers": [1, 0]},
    "granite": MULTIPLIERS | {"logits_scaling": 2.0},
    "olmo2": {},
}
CAPPED = ("gemma2", GEMMA | {"attn_logit_softcapping": 1.0})
VARIANTS = {
    "llama3": ("llama", {"rope_parameters": LLAMA3 | {ORIGINAL: 32}}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 3.0}}),
    "dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 3.0}}),
    "yarn": ("llama", {"rope_parameters": YARN | {"beta_fast": 8, "mscale": 1.0, "mscale_all_dim": 0.5}}),
    "longrope": ("phi3", {"rope_parameters": LONG | {"rope_theta": 1e4}, ORIGINAL: 128}),
    "capped": CAPPED,
    "gelu": ("llama", {"hidden_act": "gelu"}),
    "float16": ("llama", {"dtype": "float16"}),
    "float32": ("llama", {"dtype": "float32", "num_key_value_heads": 4}),
}
CASES = {family: (family, settings) for family, settings in FAMILIES.items()} | VARIANTS


def assert_reads_right(folder):
    ids = some_ids(70)
    assert_close(evaluate(read_model(folder).graph, ids).logits, true_logits(folder, ids), 1e-4)


@pytest.mark.parametrize("case", CASES)
def test_as_read(tmp_path, case):
    family, settings = CASES[case]
    assert_reads_right(save_checkpoint(tmp_path, family, **settings))


@pytest.mark.parametrize(
    ("family", "values"),
    [
        ("llama", {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("gemma3_text", {"rope_theta": 900.0, "rope_local_base_freq": 50.0, "sliding_window_pattern": 2,
                         "rope_scaling": {"rope_type": "linear", "factor": 8.0}, "sliding_window": 24}),
        ("gemma2", {"sliding_window": 24}),
        ("qwen2", {"sliding_window": 24, "use_sliding_window": False, "max_window_layers": 0}),
    ],
)  # fmt: skip
def test_a_configuration_that_an_older_transformers_saved(tmp_path, family, values):
    save_checkpoint(tmp_path, family, head_dim=16)
    change_json(tmp_path / "config.json", ["rope_parameters", "layer_types", "_sliding_window_pattern"], **values)
    assert_reads_right(tmp_path)


def error_on_engine(folder, path, **options):
    nnferry.convert(folder, path, **options)
    questions, answers = ask(folder, path)
    assert answers.score_error < 0.1
    want = true_logits(folder, [*questions.prompt_ids, *questions.sequel_ids])
    return distance(answers.logits if answers.exact_logits is None else answers.exact_logits, want)


@pytest.mark.parametrize("engine", ["mnnllm", "litertlm"])
@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_engines(tmp_path, family, engine):
    folder = save_checkpoint(tmp_path / "source", family, **FAMILIES[family])
    assert error_on_engine(folder, tmp_path / f"out.{engine}") < 2e-3


def test_only_litert_lm_caps_attention(tmp_path):
    folder = save_checkpoint(tmp_path / "source", CAPPED[0], **CAPPED[1])
    assert error_on_engine(folder, tmp_path / "out.litertlm") < 2e-3
    with pytest.raises(nnferry.UnsupportedError, match="attn_logit_softcapping"):
        nnferry.convert(folder, tmp_path / "out.mnnllm")


@pytest.mark.parametrize("engine", ["mnnllm", "litertlm"])
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(("mode", "bits", "limit"), [("fp16", 16, 0.003), ("w8", 8, 0.05), ("w4", 4, 0.45)])
def test_each_mode_stores_a_weight_once(tmp_path, engine, is_tied, mode, bits, limit):
    sizes = {"vocab_size": 4096, "hidden_size": 128, "num_hidden_layers": 1}
    folder, path = save_checkpoint(tmp_path / "source", tie_word_embeddings=is_tied, **sizes), tmp_path / f"o.{engine}"
    assert error_on_engine(folder, path, quantize=mode, mixed_precision=False) < limit
    tables = 1 + (not is_tied or (mode, engine) == ("fp16", "mnnllm"))  # its head is inside the graph's file
    size = sum(file.stat().st_size for file in (path, *path.glob("*")) if file.is_file())
    assert size < (tables * 4096 + 6 * 128) * 128 * (bits + 1) / 8 + 130_000


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", ["gemma3_text", "phi3"])
def test_a_plain_graph_takes_its_own_cache_back(tmp_path, family, target):
    folder, path, ids = (
        save_checkpoint(tmp_path / "source", family, **FAMILIES[family]),
        tmp_path / f"o.{target}",
        some_ids(40),
    )
    nnferry.convert(folder, path)
    graph = read_model(folder).graph
    feeds, rows = prompt_feeds(graph, ids), []
    run = load_file(path, feeds, graph.output_names)
    for step in (ids[:30], ids[30:31], ids[31:]):
        results = run(feeds | {"input_ids": np.array([step])})
        feeds |= {name.replace("present", "past_key_values"): results[name] for name in graph.output_names[1:]}
        rows.append(results["logits"][0])
    assert_close(np.concatenate(rows), true_logits(folder, ids))


def test_far_positions_keep_their_angles():
    from nnferry.ir.builder import evaluate_op

    positions, frequencies = np.array([0, 127, 128, 40_000, 2**21 - 1]), (1.0, 0.37, 1e-4)
    cos, sin = evaluate_op("rotary_angles", [positions], {"frequencies": frequencies, "magnitude": 2.0})
    angles = np.outer(positions, frequencies * 2)
    np.testing.assert_allclose([cos, sin], [2 * np.cos(angles), 2 * np.sin(angles)], atol=1e-5)
