"""The part of a prototxt that inference needs: its inputs, its outputs and the layers between them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.frontend.cut import needed_nodes
from nnferry.ir import Shape
from nnferry.support.record import Record
from nnferry.wire.proto_read import unknown_fields
from nnferry.wire.proto_schema import Message, enum_name

MAX_LAYERS = 500_000

_IRREGULAR_V1_TYPES = {"ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "RELU": "ReLU", "TANH": "TanH"}
_IRREGULAR_V1_TYPES |= {"SOFTMAX_LOSS": "SoftmaxWithLoss", "BNLL": "BNLL", "LRN": "LRN", "MVN": "MVN"}


class Layer(Record, eq=False):
    """One of either generation: `layer`, or the older `layers`."""

    message: Message
    type: str

    @classmethod
    def of(cls, message: Message) -> Layer:
        if isinstance(message.type, str):
            return cls(message, message.type)
        if message.HasField("layer"):
            raise UnsupportedError("it has Caffe's oldest layout; update it with Caffe's upgrade_net_proto_text")
        name = enum_name(message, "type")
        return cls(message, _IRREGULAR_V1_TYPES.get(name) or name.title().replace("_", ""))

    @property
    def title(self) -> str:
        return f"{self.message.name} ({self.type})"

    @property
    def inputs(self) -> list[str]:
        return list(self.message.bottom)

    @property
    def outputs(self) -> list[str]:
        return list(self.message.top)

    @property
    def is_source(self) -> bool:
        return not self.message.bottom and (self.type == "Input" or self.type.endswith("Data"))

    @property
    def is_for_training(self) -> bool:
        return self.type.endswith("Loss") or self.type in ("Accuracy", "DetectionEvaluate", "Hdf5Output", "HDF5Output")


class Network:
    def __init__(self, net: Message) -> None:
        if unknown := unknown_fields(net, recursive=False):
            raise InvalidModelError(f"it is not a Caffe network: it has the field {unknown[0]}")
        if len(net.layers) + len(net.layer) > MAX_LAYERS:
            raise UnsupportedError(f"it has more layers than the limit of {MAX_LAYERS}")
        listed = [Layer.of(message) for message in (*net.layers, *net.layer)]
        active = [layer for layer in listed if _is_active(layer.message, net.state)]
        self.count = len(listed)
        self.dropped = [layer for layer in active if layer.is_for_training]
        self.sources = [layer for layer in active if layer.is_source]
        self.layers = [layer for layer in active if not (layer.is_for_training or layer.is_source)]
        self.inputs = _declared_inputs(net, self.sources)
        if not self.layers:
            raise InvalidModelError("it has no layers")

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs, *(top for layer in self.layers for top in layer.message.top)]))

    def outputs(self) -> list[str]:
        """The blobs that no layer reads, in the prototxt's order."""
        unread: dict[str, None] = {}
        for layer in self.layers:
            for bottom in layer.message.bottom:
                unread.pop(bottom, None)
            unread.update(dict.fromkeys(layer.message.top))
        return list(unread)

    def between(self, given: Collection[str], outputs: Sequence[str]) -> tuple[list[Layer], list[str]]:
        """The layers that compute the outputs, and the inputs that they need.

        In-place layers write one name several times; a given inner name stands for its last value.
        """
        cuts = set(given).difference(self.inputs)
        layers = needed_nodes(self.layers, outputs, cuts)
        needed = set(outputs)
        for layer in reversed(layers):
            needed -= set(layer.outputs) - cuts
            needed.update(layer.inputs)
        if dangling := sorted(needed.difference(self.inputs, cuts)):
            raise InvalidModelError(f"no layer makes the blob {dangling[0]} before it is read")
        return layers, [name for name in dict.fromkeys([*self.inputs, *given]) if name in needed]


def _is_active(layer: Message, state: Message) -> bool:
    def holds(rule: Message) -> bool:
        return (
            not (rule.HasField("phase") and enum_name(rule, "phase") != "TEST")
            and not (rule.HasField("min_level") and state.level < rule.min_level)
            and not (rule.HasField("max_level") and state.level > rule.max_level)
            and all(stage in state.stage for stage in rule.stage)
            and not any(stage in state.stage for stage in rule.not_stage)
        )

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def _declared_inputs(net: Message, sources: Sequence[Layer]) -> dict[str, Shape | None]:
    dims = list(net.input_dim)
    shapes = [shape.dim for shape in net.input_shape] or [dims[start : start + 4] for start in range(0, len(dims), 4)]
    inputs = _paired(net.input, shapes, "the inputs")
    for layer in sources:
        message = layer.message
        if layer.type == "Input":
            inputs |= _paired(message.top, [shape.dim for shape in message.input_param.shape], layer.title)
        elif layer.type == "MemoryData" and message.top:
            sizes = message.memory_data_param
            inputs[message.top[0]] = (sizes.batch_size, sizes.channels, sizes.height, sizes.width)
        inputs |= {top: None for top in message.top if top not in inputs}
    return inputs


def _paired(names: Sequence[str], shapes: Sequence[Sequence[int]], what: str) -> dict[str, Shape | None]:
    if len(shapes) not in (0, 1, len(names)):
        raise InvalidModelError(f"{what}: there are {len(shapes)} shapes for {len(names)} blobs")
    return {name: tuple(shapes[index % len(shapes)]) if shapes else None for index, name in enumerate(names)}
