"""Dynamically quantised LSTM, GRU and cells: the float layers, on weights that stay compressed."""

from __future__ import annotations

from typing import Any

from nnferry.formats.torch.reader.ops.quantized_layers import dynamic_weight
from nnferry.formats.torch.reader.ops.recurrent import KINDS
from nnferry.formats.torch.reader.overloads import Cells, Tensors
from nnferry.formats.torch.reader.packed import Packed, PackedCell
from nnferry.formats.torch.reader.promotion import filled
from nnferry.formats.torch.reader.table import aten
from nnferry.ir import FLOAT32, Builder, Value, require


@aten("quantized::make_quantized_cell_params_dynamic", "quantized::make_quantized_cell_params_fp16")
def pack_cell(
    b: Builder,
    w_ih: Packed,
    w_hh: Packed,
    bias_ih: Value | None = None,
    bias_hh: Value | None = None,
    reduce_range: bool = False,
) -> PackedCell:
    """The biases repeat those that are packed with the weights."""
    return PackedCell(w_ih, w_hh)


def _parameters(b: Builder, cells: Cells) -> list[Value]:
    """Both weights and both biases of each cell. Up to PyTorch 1.5 a cell's two layers come one by one."""
    layers = [layer for cell in cells for layer in ([cell] if isinstance(cell, Packed) else [cell.input, cell.hidden])]
    require(len(layers) % 2 == 0, "each cell needs two packed layers")
    parameters = []
    for pair in zip(layers[::2], layers[1::2], strict=True):
        weights = [dynamic_weight(b, layer) for layer in pair]
        parameters += [*weights, *(layer.bias or filled(b, weights[0].shape[:1], 0, FLOAT32) for layer in pair)]
    return parameters


def _layers(kind: str) -> None:
    """The packed weights tell what `has_biases`, `dtype` and `use_dynamic` do."""

    @aten(f"quantized_{kind}")
    def layers(
        b: Builder,
        x: Value,
        hx: Value | Tensors,
        cells: Cells,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
        *,
        dtype: int | None = None,
        use_dynamic: bool = False,
    ) -> tuple[Value, ...]:
        return KINDS[kind].layers(
            b, x, hx, _parameters(b, cells), True, num_layers, dropout, train, bidirectional, batch_first
        )

    @aten(f"quantized_{kind}")
    def packed_layers(
        b: Builder,
        data: Value,
        batch_sizes: Value,
        hx: Value | Tensors,
        cells: Cells,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        *,
        dtype: int | None = None,
        use_dynamic: bool = False,
    ) -> tuple[Value, ...]:
        return KINDS[kind].packed_layers(
            b, data, batch_sizes, hx, _parameters(b, cells), True, num_layers, dropout, train, bidirectional
        )


def _cell(kind: str) -> None:
    @aten(f"quantized::quantized_{kind}_cell_dynamic")
    def cell(
        b: Builder, x: Value, hx: Value | Tensors, w_ih: Packed, w_hh: Packed, b_ih: Value | None, b_hh: Value | None
    ) -> Any:
        """The biases repeat those that are packed with the weights."""
        return KINDS[kind].cell(b, x, hx, *_parameters(b, [w_ih, w_hh]))


for _kind in ("lstm", "gru"):
    _layers(_kind)
for _kind in KINDS:
    _cell(_kind)
