# Made by scripts/operators.py from the ops' type rules. Do not edit.

from collections.abc import Sequence
from typing import Literal, NotRequired, Protocol, TypedDict, Unpack, overload

from nnferry.ir.constants import Operand
from nnferry.ir.graph import Graph, Value
from nnferry.ir.types import DType, Quantization

class ArgMaxAttributes(TypedDict):
    axis: int

class ArgMinAttributes(TypedDict):
    axis: int

class AttentionAttributes(TypedDict):
    scale: float

class AveragePoolAttributes(TypedDict):
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int] | str
    ceil_mode: NotRequired[bool]
    count_pads: NotRequired[bool]

class CachedAttentionAttributes(TypedDict):
    window: int | None
    cap: float | None

class CastAttributes(TypedDict):
    dtype: DType

class ClipAttributes(TypedDict):
    low: NotRequired[float]
    high: NotRequired[float]

class ConcatAttributes(TypedDict):
    axis: int

class ConvAttributes(TypedDict):
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int] | str
    groups: NotRequired[int]

class ConvTransposeAttributes(TypedDict):
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    groups: NotRequired[int]

class CumprodAttributes(TypedDict):
    axis: int
    exclusive: NotRequired[bool]
    reverse: NotRequired[bool]

class CumsumAttributes(TypedDict):
    axis: int
    exclusive: NotRequired[bool]
    reverse: NotRequired[bool]

class DeformConvAttributes(TypedDict):
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    groups: NotRequired[int]
    offset_groups: NotRequired[int]

class DepthToSpaceAttributes(TypedDict):
    block: int
    depth_first: NotRequired[bool]

class DequantizeAttributes(TypedDict):
    params: NotRequired[Quantization | None]

class EluAttributes(TypedDict):
    alpha: NotRequired[float]

class FakeQuantizeAttributes(TypedDict):
    qparams: Quantization

class GatherAttributes(TypedDict):
    axis: int

class GatherElementsAttributes(TypedDict):
    axis: int

class GatherNdAttributes(TypedDict):
    batch_dims: NotRequired[int]

class GeluAttributes(TypedDict):
    approximate: NotRequired[bool]

class GridSampleAttributes(TypedDict):
    mode: str
    padding: str
    align_corners: bool

class GruAttributes(TypedDict):
    reverse: NotRequired[bool]
    activations: NotRequired[Sequence[tuple[str, float, float]]]
    clip: NotRequired[float | None]
    linear_before_reset: NotRequired[bool]

class HardSigmoidAttributes(TypedDict):
    alpha: float
    beta: float

class IfAttributes(TypedDict):
    then: Graph
    otherwise: Graph

class LayerNormAttributes(TypedDict):
    axes: Sequence[int]
    epsilon: float

class LeakyReluAttributes(TypedDict):
    slope: float

class LogSoftmaxAttributes(TypedDict):
    axis: int

class LstmAttributes(TypedDict):
    reverse: NotRequired[bool]
    activations: NotRequired[Sequence[tuple[str, float, float]]]
    clip: NotRequired[float | None]
    couple_gates: NotRequired[bool]

class MatmulAttributes(TypedDict):
    transpose_x: NotRequired[bool]
    transpose_y: NotRequired[bool]

class MaxPoolAttributes(TypedDict):
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int] | str
    ceil_mode: NotRequired[bool]

class PadAttributes(TypedDict):
    mode: NotRequired[str]

class QuantizeAttributes(TypedDict):
    params: Quantization
    dtype: DType

class RandomNormalAttributes(TypedDict):
    seed: NotRequired[int | None]

class RandomUniformAttributes(TypedDict):
    seed: NotRequired[int | None]

class ReduceAllAttributes(TypedDict):
    axes: Sequence[int]

class ReduceAnyAttributes(TypedDict):
    axes: Sequence[int]

class ReduceMaxAttributes(TypedDict):
    axes: Sequence[int]

class ReduceMeanAttributes(TypedDict):
    axes: Sequence[int]

class ReduceMinAttributes(TypedDict):
    axes: Sequence[int]

class ReduceProdAttributes(TypedDict):
    axes: Sequence[int]

class ReduceSumAttributes(TypedDict):
    axes: Sequence[int]

class RequantizeAttributes(TypedDict):
    qparams: Quantization | None

class ResizeAttributes(TypedDict):
    axes: Sequence[int]
    mode: str
    coordinates: str
    rounding: NotRequired[str]
    cubic_a: NotRequired[float]
    exclude_outside: NotRequired[bool]
    antialias: NotRequired[bool]
    extrapolation: NotRequired[float]

class RmsNormAttributes(TypedDict):
    axes: Sequence[int]
    epsilon: float

class RnnAttributes(TypedDict):
    reverse: NotRequired[bool]
    activations: NotRequired[Sequence[tuple[str, float, float]]]
    clip: NotRequired[float | None]

class RoiAlignAttributes(TypedDict):
    size: Sequence[int]
    spatial_scale: float
    sampling_ratio: int
    aligned: bool
    mode: NotRequired[str]

class RopeAttributes(TypedDict):
    depth: int

class RotaryAnglesAttributes(TypedDict):
    frequencies: Sequence[float]
    magnitude: float

class ScatterElementsAttributes(TypedDict):
    axis: int
    reduction: NotRequired[str]

class ScatterNdAttributes(TypedDict):
    reduction: NotRequired[str]

class SliceAttributes(TypedDict):
    axes: Sequence[int]
    steps: Sequence[int]

class SoftmaxAttributes(TypedDict):
    axis: int

class SpaceToBatchAttributes(TypedDict):
    block: Sequence[int]

class SpaceToDepthAttributes(TypedDict):
    block: int
    depth_first: NotRequired[bool]

class SplitAttributes(TypedDict):
    axis: int
    sizes: Sequence[int]

class SqueezeAttributes(TypedDict):
    axes: Sequence[int]

class TopKAttributes(TypedDict):
    axis: int
    largest: NotRequired[bool]

class TopKAnyTiesAttributes(TypedDict):
    axis: int
    largest: NotRequired[bool]

class TransposeAttributes(TypedDict):
    perm: Sequence[int]

class UnsqueezeAttributes(TypedDict):
    axes: Sequence[int]

class WhileAttributes(TypedDict):
    body: Graph

class OpMethods(Protocol):
    def abs(self, x: Operand, /) -> Value: ...
    def acos(self, x: Operand, /) -> Value: ...
    def acosh(self, x: Operand, /) -> Value: ...
    def add(self, x: Operand, y: Operand, /) -> Value: ...
    def arg_max(self, x: Operand, /, **attrs: Unpack[ArgMaxAttributes]) -> Value: ...
    def arg_min(self, x: Operand, /, **attrs: Unpack[ArgMinAttributes]) -> Value: ...
    def asin(self, x: Operand, /) -> Value: ...
    def asinh(self, x: Operand, /) -> Value: ...
    def atan(self, x: Operand, /) -> Value: ...
    def atan2(self, x: Operand, y: Operand, /) -> Value: ...
    def atanh(self, x: Operand, /) -> Value: ...
    def attention(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        mask: Operand | None = None,
        /,
        **attrs: Unpack[AttentionAttributes],
    ) -> Value: ...
    def average_pool(self, x: Operand, /, **attrs: Unpack[AveragePoolAttributes]) -> Value: ...
    def bit_and(self, x: Operand, y: Operand, /) -> Value: ...
    def bit_not(self, x: Operand, /) -> Value: ...
    def bit_or(self, x: Operand, y: Operand, /) -> Value: ...
    def bit_xor(self, x: Operand, y: Operand, /) -> Value: ...
    def broadcast_to(self, x: Operand, shape: Operand, /) -> Value: ...
    def cast(self, x: Operand, /, **attrs: Unpack[CastAttributes]) -> Value: ...
    def ceil(self, x: Operand, /) -> Value: ...
    def clip(self, x: Operand, /, **attrs: Unpack[ClipAttributes]) -> Value: ...
    def concat(self, /, *parts: Operand, **attrs: Unpack[ConcatAttributes]) -> Value: ...
    def conv(
        self, x: Operand, weight: Operand, bias: Operand | None = None, /, **attrs: Unpack[ConvAttributes]
    ) -> Value: ...
    def conv_transpose(
        self, x: Operand, weight: Operand, bias: Operand | None = None, /, **attrs: Unpack[ConvTransposeAttributes]
    ) -> Value: ...
    def cos(self, x: Operand, /) -> Value: ...
    def cosh(self, x: Operand, /) -> Value: ...
    def cumprod(self, x: Operand, /, **attrs: Unpack[CumprodAttributes]) -> Value: ...
    def cumsum(self, x: Operand, /, **attrs: Unpack[CumsumAttributes]) -> Value: ...
    def deform_conv(
        self,
        x: Operand,
        weight: Operand,
        offset: Operand,
        bias: Operand | None = None,
        mask: Operand | None = None,
        /,
        **attrs: Unpack[DeformConvAttributes],
    ) -> Value: ...
    def depth_to_space(self, x: Operand, /, **attrs: Unpack[DepthToSpaceAttributes]) -> Value: ...
    def dequantize(self, x: Operand, /, **attrs: Unpack[DequantizeAttributes]) -> Value: ...
    def div(self, x: Operand, y: Operand, /) -> Value: ...
    def elu(self, x: Operand, /, **attrs: Unpack[EluAttributes]) -> Value: ...
    def equal(self, x: Operand, y: Operand, /) -> Value: ...
    def erf(self, x: Operand, /) -> Value: ...
    def exp(self, x: Operand, /) -> Value: ...
    def expm1(self, x: Operand, /) -> Value: ...
    def fake_quantize(self, x: Operand, /, **attrs: Unpack[FakeQuantizeAttributes]) -> Value: ...
    def floor(self, x: Operand, /) -> Value: ...
    def floor_div(self, x: Operand, y: Operand, /) -> Value: ...
    def fmod(self, x: Operand, y: Operand, /) -> Value: ...
    def gather(self, x: Operand, indices: Operand, /, **attrs: Unpack[GatherAttributes]) -> Value: ...
    def gather_elements(self, x: Operand, indices: Operand, /, **attrs: Unpack[GatherElementsAttributes]) -> Value: ...
    def gather_nd(self, x: Operand, indices: Operand, /, **attrs: Unpack[GatherNdAttributes]) -> Value: ...
    def gelu(self, x: Operand, /, **attrs: Unpack[GeluAttributes]) -> Value: ...
    def greater(self, x: Operand, y: Operand, /) -> Value: ...
    def greater_equal(self, x: Operand, y: Operand, /) -> Value: ...
    def grid_sample(self, x: Operand, grid: Operand, /, **attrs: Unpack[GridSampleAttributes]) -> Value: ...
    def hard_sigmoid(self, x: Operand, /, **attrs: Unpack[HardSigmoidAttributes]) -> Value: ...
    def hard_swish(self, x: Operand, /) -> Value: ...
    def identity(self, x: Operand, /) -> Value: ...
    def is_inf(self, x: Operand, /) -> Value: ...
    def is_nan(self, x: Operand, /) -> Value: ...
    def layer_norm(
        self,
        x: Operand,
        scale: Operand | None = None,
        bias: Operand | None = None,
        /,
        **attrs: Unpack[LayerNormAttributes],
    ) -> Value: ...
    def leaky_relu(self, x: Operand, /, **attrs: Unpack[LeakyReluAttributes]) -> Value: ...
    def less(self, x: Operand, y: Operand, /) -> Value: ...
    def less_equal(self, x: Operand, y: Operand, /) -> Value: ...
    def linear(self, x: Operand, weight: Operand, bias: Operand | None = None, /) -> Value: ...
    def log(self, x: Operand, /) -> Value: ...
    def log1p(self, x: Operand, /) -> Value: ...
    def log_softmax(self, x: Operand, /, **attrs: Unpack[LogSoftmaxAttributes]) -> Value: ...
    def logical_and(self, x: Operand, y: Operand, /) -> Value: ...
    def logical_not(self, x: Operand, /) -> Value: ...
    def logical_or(self, x: Operand, y: Operand, /) -> Value: ...
    def logical_xor(self, x: Operand, y: Operand, /) -> Value: ...
    def matmul(self, x: Operand, y: Operand, /, **attrs: Unpack[MatmulAttributes]) -> Value: ...
    def max_pool(self, x: Operand, /, **attrs: Unpack[MaxPoolAttributes]) -> Value: ...
    def maximum(self, x: Operand, y: Operand, /) -> Value: ...
    def minimum(self, x: Operand, y: Operand, /) -> Value: ...
    def mod(self, x: Operand, y: Operand, /) -> Value: ...
    def mul(self, x: Operand, y: Operand, /) -> Value: ...
    def neg(self, x: Operand, /) -> Value: ...
    def nms(
        self,
        boxes: Operand,
        scores: Operand,
        limit: Operand,
        iou_threshold: Operand,
        score_threshold: Operand | None = None,
        /,
    ) -> Value: ...
    def nonzero(self, x: Operand, /) -> Value: ...
    def not_equal(self, x: Operand, y: Operand, /) -> Value: ...
    def pad(
        self, x: Operand, pads: Operand, fill: Operand | None = None, /, **attrs: Unpack[PadAttributes]
    ) -> Value: ...
    def pow(self, x: Operand, y: Operand, /) -> Value: ...
    def prelu(self, x: Operand, slope: Operand, /) -> Value: ...
    def quantize(self, x: Operand, /, **attrs: Unpack[QuantizeAttributes]) -> Value: ...
    def random_normal(self, shape: Operand, /, **attrs: Unpack[RandomNormalAttributes]) -> Value: ...
    def random_uniform(self, shape: Operand, /, **attrs: Unpack[RandomUniformAttributes]) -> Value: ...
    def range(self, start: Operand, limit: Operand, step: Operand, /) -> Value: ...
    def reciprocal(self, x: Operand, /) -> Value: ...
    def reduce_all(self, x: Operand, /, **attrs: Unpack[ReduceAllAttributes]) -> Value: ...
    def reduce_any(self, x: Operand, /, **attrs: Unpack[ReduceAnyAttributes]) -> Value: ...
    def reduce_max(self, x: Operand, /, **attrs: Unpack[ReduceMaxAttributes]) -> Value: ...
    def reduce_mean(self, x: Operand, /, **attrs: Unpack[ReduceMeanAttributes]) -> Value: ...
    def reduce_min(self, x: Operand, /, **attrs: Unpack[ReduceMinAttributes]) -> Value: ...
    def reduce_prod(self, x: Operand, /, **attrs: Unpack[ReduceProdAttributes]) -> Value: ...
    def reduce_sum(self, x: Operand, /, **attrs: Unpack[ReduceSumAttributes]) -> Value: ...
    def relu(self, x: Operand, /) -> Value: ...
    def requantize(self, x: Operand, /, **attrs: Unpack[RequantizeAttributes]) -> Value: ...
    def reshape(self, x: Operand, shape: Operand, /) -> Value: ...
    def resize(
        self,
        x: Operand,
        sizes: Operand,
        scales: Operand | None = None,
        roi: Operand | None = None,
        /,
        **attrs: Unpack[ResizeAttributes],
    ) -> Value: ...
    def rms_norm(self, x: Operand, scale: Operand | None = None, /, **attrs: Unpack[RmsNormAttributes]) -> Value: ...
    def roi_align(
        self, x: Operand, boxes: Operand, images: Operand, /, **attrs: Unpack[RoiAlignAttributes]
    ) -> Value: ...
    def rope(self, x: Operand, cos: Operand, sin: Operand, /, **attrs: Unpack[RopeAttributes]) -> Value: ...
    def round(self, x: Operand, /) -> Value: ...
    def rsqrt(self, x: Operand, /) -> Value: ...
    def scatter_elements(
        self, x: Operand, indices: Operand, updates: Operand, /, **attrs: Unpack[ScatterElementsAttributes]
    ) -> Value: ...
    def scatter_nd(
        self, x: Operand, indices: Operand, updates: Operand, /, **attrs: Unpack[ScatterNdAttributes]
    ) -> Value: ...
    def shape(self, x: Operand, /) -> Value: ...
    def shift_left(self, x: Operand, y: Operand, /) -> Value: ...
    def shift_right(self, x: Operand, y: Operand, /) -> Value: ...
    def sigmoid(self, x: Operand, /) -> Value: ...
    def sign(self, x: Operand, /) -> Value: ...
    def silu(self, x: Operand, /) -> Value: ...
    def sin(self, x: Operand, /) -> Value: ...
    def sinh(self, x: Operand, /) -> Value: ...
    def slice(self, x: Operand, starts: Operand, ends: Operand, /, **attrs: Unpack[SliceAttributes]) -> Value: ...
    def softmax(self, x: Operand, /, **attrs: Unpack[SoftmaxAttributes]) -> Value: ...
    def softplus(self, x: Operand, /) -> Value: ...
    def space_to_batch(self, x: Operand, pads: Operand, /, **attrs: Unpack[SpaceToBatchAttributes]) -> Value: ...
    def space_to_depth(self, x: Operand, /, **attrs: Unpack[SpaceToDepthAttributes]) -> Value: ...
    def sqrt(self, x: Operand, /) -> Value: ...
    def square(self, x: Operand, /) -> Value: ...
    def squeeze(self, x: Operand, /, **attrs: Unpack[SqueezeAttributes]) -> Value: ...
    def sub(self, x: Operand, y: Operand, /) -> Value: ...
    def tan(self, x: Operand, /) -> Value: ...
    def tanh(self, x: Operand, /) -> Value: ...
    def tile(self, x: Operand, repeats: Operand, /) -> Value: ...
    def transpose(self, x: Operand, /, **attrs: Unpack[TransposeAttributes]) -> Value: ...
    def unsqueeze(self, x: Operand, /, **attrs: Unpack[UnsqueezeAttributes]) -> Value: ...
    def where(self, condition: Operand, x: Operand, y: Operand, /) -> Value: ...
    @overload
    def emit(
        self,
        name: Literal["cached_attention"],
        query: Operand,
        key: Operand,
        value: Operand,
        keys: Operand,
        values: Operand,
        /,
        **attrs: Unpack[CachedAttentionAttributes],
    ) -> list[Value]: ...
    @overload
    def emit(
        self,
        name: Literal["gru"],
        x: Operand,
        weight: Operand,
        recurrence: Operand,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        hidden: Operand | None = None,
        lengths: Operand | None = None,
        /,
        **attrs: Unpack[GruAttributes],
    ) -> list[Value]: ...
    @overload
    def emit(
        self, name: Literal["if"], condition: Operand, /, *captured: Operand, **attrs: Unpack[IfAttributes]
    ) -> list[Value]: ...
    @overload
    def emit(
        self,
        name: Literal["lstm"],
        x: Operand,
        weight: Operand,
        recurrence: Operand,
        bias: Operand | None = None,
        hidden: Operand | None = None,
        cell: Operand | None = None,
        lengths: Operand | None = None,
        peepholes: Operand | None = None,
        /,
        **attrs: Unpack[LstmAttributes],
    ) -> list[Value]: ...
    @overload
    def emit(
        self,
        name: Literal["rnn"],
        x: Operand,
        weight: Operand,
        recurrence: Operand,
        bias: Operand | None = None,
        hidden: Operand | None = None,
        lengths: Operand | None = None,
        /,
        **attrs: Unpack[RnnAttributes],
    ) -> list[Value]: ...
    @overload
    def emit(
        self, name: Literal["rotary_angles"], positions: Operand, /, **attrs: Unpack[RotaryAnglesAttributes]
    ) -> list[Value]: ...
    @overload
    def emit(self, name: Literal["split"], x: Operand, /, **attrs: Unpack[SplitAttributes]) -> list[Value]: ...
    @overload
    def emit(
        self, name: Literal["top_k"], x: Operand, k: Operand, /, **attrs: Unpack[TopKAttributes]
    ) -> list[Value]: ...
    @overload
    def emit(
        self, name: Literal["top_k_any_ties"], x: Operand, k: Operand, /, **attrs: Unpack[TopKAnyTiesAttributes]
    ) -> list[Value]: ...
    @overload
    def emit(
        self, name: Literal["while"], condition: Operand, /, *operands: Operand, **attrs: Unpack[WhileAttributes]
    ) -> list[Value]: ...
