"""Let a layer with weights apply the activation after it, and hand 8-bit integers straight to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nnferry.formats.ncnn.param import INT8_KEY
from nnferry.formats.ncnn.writer.net import Layer

_CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")
_HOSTS = (*_CONVOLUTIONS, "Deconvolution", "DeconvolutionDepthWise", "Convolution3D", "InnerProduct")
_ACTIVATIONS = {"ReLU": 1, "Clip": 3, "Sigmoid": 4, "Mish": 5, "HardSwish": 6}
_LEAKY_RELU = 2
_ACTIVATION_KEY, _PARAMETERS_KEY = 9, 10
_GIVES_INT8 = 101


def fuse(layers: Sequence[Layer]) -> list[Layer]:
    readers = Counter(blob for layer in layers for blob in layer.bottoms)
    kept = []
    for layer in layers:
        host = layer.bottoms[0].producer if layer.bottoms and readers[layer.bottoms[0]] == 1 else None
        if host and host.type in _HOSTS and layer.type in _ACTIVATIONS and _ACTIVATION_KEY not in host.settings:
            _take_activation(host, layer)
            continue
        if host and layer.input_scale and host.input_scale and {host.type, layer.type} <= set(_CONVOLUTIONS):
            host.settings[INT8_KEY] = _GIVES_INT8
            host.weights.append(layer.input_scale)
            host.tops[0].name = None  # it no longer holds the source's numbers
        kept.append(layer)
    return kept


def _take_activation(host: Layer, activation: Layer) -> None:
    parameters = [item for _, item in sorted(activation.settings.items()) if isinstance(item, float)]
    is_leaky = activation.type == "ReLU" and parameters
    host.settings[_ACTIVATION_KEY] = _LEAKY_RELU if is_leaky else _ACTIVATIONS[activation.type]
    if parameters:
        host.settings[_PARAMETERS_KEY] = parameters
    host.tops = activation.tops
    host.tops[0].producer = host
