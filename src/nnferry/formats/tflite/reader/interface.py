"""The subgraph to convert, and its inputs and outputs as the file declares them and as the user pins and cuts them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from nnferry.errors import Error, UnsupportedError, unknown_name
from nnferry.formats.tflite.reader.model import SourceModel
from nnferry.frontend.cut import declared_input
from nnferry.ir import TensorType, require
from nnferry.options import ReadOptions
from nnferry.wire.flat_reader import Table


class Interface:
    """`inputs` and `outputs` map names to tensor indices."""

    def __init__(self, model: SourceModel, options: ReadOptions) -> None:
        self._options = options
        self.signatures: dict[str, Table] = {t.signature_key or "": t for t in model.root.signature_defs or ()}
        if options.signature is not None and options.signature not in self.signatures:
            if not self.signatures:
                raise Error(f"the model has no signatures, so {options.signature} cannot be chosen")
            raise unknown_name(options.signature, list(self.signatures), "signature")
        chosen = 0 if options.signature is None else self.signatures[options.signature].subgraph_index
        self.subgraph = model.subgraph(chosen)
        self.signature = next((key for key, t in self.signatures.items() if t.subgraph_index == chosen), None)

        self._declared: dict[str, int] = {}
        self.inputs = self._named(self.subgraph.inputs, "input")
        self.outputs = self._named(self.subgraph.outputs, "output")
        self.cuts = {name: self._find(name) for name in options.inputs if name not in self.inputs}
        if options.outputs:
            self.outputs = {name: self._find(name) for name in options.outputs}
        require(self.outputs, "it has no outputs")

    def _named(self, indices: Sequence[int], side: str) -> dict[str, int]:
        """The format does not promise that names exist, or that they differ."""
        named: dict[str, int] = {}
        aliases = {index: alias for alias, index in self._aliases(f"{side}s").items()}
        for position, index in enumerate(indices):
            name = self.subgraph.tensor(index).table.name or aliases.get(index) or f"{side}_{position}"
            while name in named or self._declared.get(name, index) != index:
                name += f"_{position}"
            named[name] = self._declared[name] = index
        return named

    def _aliases(self, side: str) -> dict[str, int]:
        entries = () if self.signature is None else getattr(self.signatures[self.signature], side) or ()
        return {entry.name: entry.tensor_index for entry in entries if entry.name}

    @cached_property
    def _inner(self) -> dict[str, list[int]]:
        inner: dict[str, list[int]] = {}
        for index, name in enumerate(self.subgraph.names()):
            inner.setdefault(name, []).append(index)
        return inner

    def _find(self, name: str) -> int:
        if name in self._declared:
            return self._declared[name]
        if len(found := self._inner.get(name, [])) > 1:
            raise Error(f"{len(found)} tensors are named {name}; cut the graph at another one")
        if found:
            return found[0]
        if (index := (self._aliases("inputs") | self._aliases("outputs")).get(name)) is not None:
            raise Error(f"{name} is a name in the signature; use its tensor's name, {self.subgraph.tensor(index).name}")
        raise unknown_name(name, [*self._declared, *(other for other in self._inner if other not in self._declared)])

    def input_type(self, name: str, index: int) -> TensorType:
        tensor = self.subgraph.tensor(index)
        try:
            dtype, quant = tensor.dtype, tensor.quant
        except UnsupportedError as error:
            raise UnsupportedError(f"input {name}: nnferry cannot convert {error}") from None
        if tensor.bits is not None:
            raise UnsupportedError(f"input {name} is {tensor.kind}, which no target takes as an input")
        # Old files leave `has_rank` unset for scalars too, so only a pin tells the two apart.
        is_unranked = not tensor.table.has_rank and not tensor.stored_shape and name in self._options.inputs
        type = declared_input(self._options, name, dtype, None if is_unranked else tensor.declared_shape())
        return TensorType(type.dtype, type.shape, quant)
