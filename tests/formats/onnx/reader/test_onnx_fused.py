"""The operators of the domain com.microsoft."""

import numpy as np
import pytest
from formats.onnx.reader.onnx_checks import MICROSOFT, integers, read_graph
from support import Onnx, check_onnx, noise, single_op

TOKENS, OTHER = noise(2, 3, 16), noise(2, 3, 16, seed=1)
PROJECTION = [noise(16, 48) / 4, noise(48)]
CACHES = [np.cos(noise(12, 8)), np.sin(noise(12, 8))]


def case(op, *inputs, constants=(), **attributes):
    return pytest.param(op, inputs, {"constants": constants, **attributes, **MICROSOFT}, id=op)


CASES = [
    case("BiasGelu", TOKENS, constants=[noise(16)]),
    case("FastGelu", TOKENS),
    case("QuickGelu", TOKENS),
    case(
        "FusedConv",
        noise(1, 2, 5, 5),
        constants=[noise(3, 2, 3, 3), noise(3), noise(1, 3, 3, 3)],
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    case("FusedGemm", noise(2, 5), constants=[noise(5, 3), noise(3)], activation="LeakyRelu", activation_alpha=0.2),
    case("FusedMatMul", noise(3, 2, 4), noise(2, 5, 4), transBatchA=1, transB=1, alpha=0.5),
    case("SkipLayerNormalization", TOKENS, OTHER, constants=[noise(16), noise(16, seed=1), noise(16, seed=2)]),
    case("SkipSimplifiedLayerNormalization", TOKENS, OTHER, constants=[noise(16)]),
    case(
        "EmbedLayerNormalization",
        np.int32([[1, 4, 2]]),
        np.int32([[0, 1, 1]]),
        constants=[noise(5, 8), noise(6, 8), noise(2, 8), noise(8), noise(8, seed=1), np.int32([[1, 1, 0]])],
        outputs=2,
    ),
    case("Attention", TOKENS, constants=[*PROJECTION, np.int32([2, 3])], num_heads=2),
    case("Attention", TOKENS, constants=[*PROJECTION, np.int32([2, 3, 0, 1])], num_heads=2),
    case(
        "Attention",
        TOKENS,
        constants=[*PROJECTION, np.int32([[1, 0, 1, 1, 1]] * 2), noise(2, 2, 2, 2, 8)],
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(
        "MultiHeadAttention",
        TOKENS,
        noise(2, 4, 16),
        noise(2, 4, 8),
        constants=[noise(40), np.int32([[1, 1, 0, 1]] * 2), noise(1, 2, 3, 4)],
        num_heads=2,
    ),
    case(
        "MultiHeadAttention",
        TOKENS,
        OTHER,
        OTHER,
        constants=[None, None, None, noise(2, 2, 2, 8), noise(2, 2, 2, 8, seed=1)],
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case(
        "QAttention",
        integers(2, 3, 16),
        constants=[integers(16, 48, high=100), noise(48), 0.01, 0.01, np.int32([2, 3]), np.uint8(128), np.uint8(50)],
        num_heads=2,
    ),
    case(
        "QEmbedLayerNormalization",
        np.int32([[1, 4, 2]]),
        constants=[
            None,
            integers(5, 8),
            integers(6, 8),
            None,
            integers(8),
            integers(8, seed=1),
            None,
            0.01,
            0.02,
            None,
            0.01,
            0.03,
            *[np.uint8(100)] * 2,
            None,
            *[np.uint8(90)] * 2,
        ],
        outputs=2,
    ),
    case("RotaryEmbedding", noise(2, 3, 32), np.int64([4]), constants=CACHES),
    case("RotaryEmbedding", noise(1, 2, 3, 16), np.int64([[4, 0, 9]]), constants=CACHES, interleaved=1),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES)
def test_fused_operator(op, inputs, options):
    check_onnx(single_op(op, *inputs, **options))


def test_skip_norm_gives_its_sum():
    m = Onnx()
    x, skip = m.input("x", TOKENS), m.input("skip", OTHER)
    m.SkipSimplifiedLayerNormalization(x, skip, noise(16), outputs=["y", "", "", "sum"], **MICROSOFT)
    check_onnx(m.output("y", "sum"))


@pytest.mark.parametrize("options", [{"do_rotary": 1}, {"local_window_size": 2, "softcap": 3.0}])
def test_group_query_attention_extends_its_cache(options):
    def feed(new, past):
        sizes = {
            "q": (1, new, 64),
            "k": (1, new, 32),
            "v": (1, new, 32),
            "pk": (1, 2, past, 16),
            "pv": (1, 2, past, 16),
        }
        arrays = {name: noise(*shape, seed=index) for index, (name, shape) in enumerate(sizes.items())}
        return arrays | {"last": np.int32([new + past - 1]), "total": np.int32(new + past)}

    m = Onnx()
    shapes = {"q": [1, "S", 64], "k": [1, "S", 32], "v": [1, "S", 32], "pk": [1, 2, "P", 16], "pv": [1, 2, "P", 16]}
    inputs = [m.input(name, value, shapes.get(name)) for name, value in feed(1, 4).items()]
    m.output(*m.GroupQueryAttention(*inputs, *CACHES, num_heads=4, kv_num_heads=2, outputs=3, **options, **MICROSOFT))
    check_onnx(m, [feed(1, 4), feed(3, 2)])
    check_onnx(m, feed(4, 0), "onnx")


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_packed_weights_stay_integers(bits, has_zeros):
    zeros = integers(6, (3 * bits + 7) // 8) if has_zeros else None
    constants = [integers(6, 3, 2 * bits), noise(6, 3), zeros]
    m = single_op("MatMulNBits", noise(2, 40), constants=constants, K=40, N=6, bits=bits, block_size=16, **MICROSOFT)
    check_onnx(m)
    params = next(iter(read_graph(m))).attrs["params"]
    assert (params.bits, params.block_size) == (bits, 16)
