import numpy as np
import pytest
from ops.against_numpy import check
from support import build_graph, noise

from nnferry.errors import Error
from nnferry.frontend.composites.signal import dft, stft
from nnferry.ir import constant


def as_complex(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_pairs(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1)


TRANSFORMS = [
    (np.fft.fft, 1, {}),
    (np.fft.fft, 2, {}),
    (np.fft.ifft, 2, {"inverse": True}),
    (np.fft.rfft, 1, {"onesided": True}),
    (np.fft.irfft, 2, {"inverse": True, "onesided": True}),
]


@pytest.mark.parametrize(("function", "parts", "options"), TRANSFORMS)
@pytest.mark.parametrize(("size", "length"), [(7, None), (10, 5), (6, 16), (600, 630)])
def test_fixed_lengths(function, parts, options, size, length):
    check(
        lambda b, x: dft(b, x, 1, length=length, **options),
        lambda x: as_pairs(function(as_complex(x), length, 1)),
        [noise(2, size, 3, parts)],
    )


@pytest.mark.parametrize(("function", "parts", "options"), TRANSFORMS)
def test_dynamic_lengths(function, parts, options):
    check(
        lambda b, x, n: [dft(b, x, -2, **options), dft(b, x, -2, length=n, **options)],
        lambda x, n: [as_pairs(function(as_complex(x), length)) for length in (None, int(n))],
        (noise(2, 9, parts), np.int32(6)),
        (noise(2, 4, parts), np.int32(11)),
        shapes=[(2, "T", parts)],
    )


def test_a_long_transform_stores_little():
    graph = build_graph(lambda b, x: dft(b, x, 0), {"x": noise(16384, 1)})
    constants = {value for node in graph for value in node.inputs if value is not None and value.is_constant}
    assert sum(value.size for value in constants) < 10 * 16384


def spectrogram(x, step, window):
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], len(window), 1)[:, :: int(step)]
    return as_pairs(np.fft.rfft(frames * window))


@pytest.mark.parametrize("step", [3, 4])
def test_stft_of_any_number_of_samples(step):
    window = np.hanning(8).astype(np.float32)
    check(
        lambda b, x: stft(b, x, step, window=constant(window)),
        lambda x: spectrogram(x, step, window),
        [noise(2, 31, 1)],
        [noise(2, 8, 1)],
        shapes=[(2, "T", 1)],
    )


def test_stft_whose_step_and_window_are_data():
    check(lambda b, x, step, window: stft(b, x, step, window=window), spectrogram, (noise(1, 30, 1), 5, noise(6)))


def test_a_signal_must_end_in_its_parts():
    with pytest.raises(Error, match="size 1 or 2"):
        build_graph(lambda b, x: dft(b, x, 0), {"x": noise(4, 3)})
