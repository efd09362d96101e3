"""Each operator against TensorFlow, on every target. Where two feeds differ in size, that size is dynamic."""

import numpy as np
import pytest
import tensorflow as tf
from formats.tensorflow.reader.graphs import TARGETS, build, check, ops_of, read, save, v1
from support import check_file, noise

from nnferry.ir.evaluate import evaluate_graph

raw = tf.raw_ops
IMAGE = {"x": noise(2, 7, 6, 4)}
IMAGES = [IMAGE, {"x": noise(3, 10, 9, 4)}]
KERNEL, DEPTHWISE, CHANNEL = noise(3, 3, 4, 6), noise(3, 3, 4, 2), noise(4)


def whole(x, scale=9):
    return tf.cast(x * scale, tf.int32)


def size(x, axis):
    return tf.shape(x)[axis]


def batch_norm(x, **attrs):
    return v1.nn.fused_batch_norm(x, CHANNEL, -CHANNEL, CHANNEL / 2, CHANNEL**2 + 1, **attrs)


def upsampled(x, factor, extra, padding, **attrs):
    shape = [size(x, 0), size(x, 1) * factor + extra, size(x, 2) * factor + extra, 5]
    return tf.nn.conv2d_transpose(x, noise(3, 3, 5, 4), shape, factor, padding, **attrs)


def computed(x, number):
    """A number that the converter cannot know."""
    return tf.cast(x[0, 0, 0, 0] < 99, tf.int32) * number


def apply_all(names, *operands):
    return [getattr(raw, name)(**dict(zip("xy", operands, strict=False))) for name in names.split()]


ANY_SIZE = {
    "unary": lambda x: apply_all("Abs Atan Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Neg Rint Round Sigmoid Sign", x),
    "unary_more": lambda x: apply_all("Sin Sinh Square Tanh Asinh IsFinite IsInf IsNan OnesLike ZerosLike", x),
    "unary_positive": lambda x: apply_all("Log Log1p Sqrt Rsqrt Reciprocal Inv Acosh", tf.abs(x) + 1),
    "unary_bounded": lambda x: apply_all("Asin Acos Atanh Tan", tf.tanh(x) * 0.9),
    "binary": lambda x: apply_all("Add AddV2 Sub Mul RealDiv Maximum Minimum SquaredDifference Atan2", x, CHANNEL),
    "compare": lambda x: apply_all("Less LessEqual Greater GreaterEqual Equal NotEqual", whole(x, 2), [0, 1, -1, 2]),
    "divide_integers": lambda x: apply_all(
        "Div FloorDiv FloorMod Mod TruncateDiv TruncateMod", whole(x), [2, -3, 4, 5]
    ),
    "divide_safely": lambda x: apply_all("DivNoNan MulNoNan Xlogy Xlog1py", tf.nn.relu(x), tf.nn.relu(2 * x)),
    "bits": lambda x: apply_all("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", whole(x), [1, 2, 3, 6]),
    "logic": lambda x: [~(x > 0) | (x > 1) & (x < 2), tf.reduce_any(x > 2, 1), tf.reduce_all(x < 2, [0, 2])],
    "activations": lambda x: [f(3 * x) for f in (tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.nn.softsign, tf.nn.softplus)],
    "composite_activations": lambda x: [tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x), tf.nn.leaky_relu(x)],
    "clip_and_sum": lambda x: [raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.7), tf.add_n([x, x, -x * x])],
    "select": lambda x: [v1.where(x[:, 0, 0, 0] > 0, x, -x), tf.where(x > 0, 1.0, x)],
    "bucketize": lambda x: raw.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.5]),
    "pass_through": lambda x: tf.identity_n([tf.stop_gradient(tf.debugging.check_numerics(x, "x")), -x]),
    "shapes": lambda x: [tf.shape_n([x, x[0]]), tf.size(x), raw.Rank(input=x) + whole(x), tf.shape(x, tf.int64)],
    "broadcast_args": lambda x: tf.broadcast_to(x, tf.broadcast_dynamic_shape(tf.shape(x), [2, 1, 1, 1, 1])),
    "reshape": lambda x: [tf.reshape(x, s) for s in ([-1], [size(x, 0), -1], [-1, size(x, 1) * size(x, 2), 4])],
    "reshape_to_scalar": lambda x: tf.reshape(x[:1, :1, :1, :1], []),
    "unstacked_shape": lambda x: tf.reshape(x, tf.unstack(tf.shape(x))[::-1]),
    "squeeze": lambda x: tf.squeeze(tf.expand_dims(x[:, :1], -1), [1, -1]),
    "join": lambda x: [
        tf.concat([x, -x, x[:, :1]], -3),
        tf.stack([x, -x], -2),
        raw.Concat(concat_dim=0, values=[x, x]),
    ],
    "split": lambda x: [tf.split(x, 2, -1), tf.split(x, [2, -1, 1], 1), tf.unstack(x, axis=3)],
    "split_dynamic": lambda x: tf.split(tf.concat([x, -x], 1), 2, 1),
    "fill_tile_range": lambda x: [
        tf.fill(tf.shape(x)[:2], x[0, 0, 0, 0]),
        tf.tile(x, [1, 2, 1, 3]),
        tf.range(size(x, 1)),
    ],
    "linspace": lambda x: [tf.linspace(0.0, 1.0, size(x, 1)), raw.LinSpace(start=1.0, stop=2.0, num=size(x, 2))],
    "pads": lambda x: [tf.pad(x, [[0, 0], [2, 1], [1, 2], [0, 1]], m, 3) for m in ("CONSTANT", "REFLECT", "SYMMETRIC")],
    "pad_to_multiple": lambda x: tf.pad(x, [[0, 0], [0, -size(x, 1) % 4], [0, 0], [0, 0]]),
    "reverse_roll": lambda x: [tf.reverse(x, [1, -1]), tf.roll(x, [2, -1], [1, 3])],
    "slice_masks": lambda x: [x[0, ..., None, 1:3], x[None, :, -1, None, ::2], x[..., -2], x[-1, 2, ...]],
    "slice_backwards": lambda x: [x[:, 4::-1, ::-2], x[:, :-9:-1], x[:, -3:99, -99:2]],
    "slice_computed": lambda x: [x[:, : size(x, 1) // 2], x[:, computed(x, -2)], x[:, computed(x, 1) : computed(x, 3)]],
    "sized_slice": lambda x: [tf.slice(x, [0, computed(x, 1), 0, 1], [-1, 2, size(x, 2) - 1, computed(x, -1)])],
    "slice_update": lambda x: raw.TensorStridedSliceUpdate(
        input=x, begin=[0, 1, 2], end=[1, 5, 3], strides=[1, 2, 1], value=x[1, :2, 0], shrink_axis_mask=5
    ),
    "gather": lambda x: [tf.gather(x, [[3, 0], [1, 1]], axis=-2), tf.gather_nd(x, [[0, 2], [1, 6]])],
    "batched_gather": lambda x: [tf.gather(x, tf.argmax(x[:, 0], 2), axis=a, batch_dims=1) for a in (1, 2, 3)],
    "one_hot": lambda x: [tf.one_hot(whole(x[..., 0], 2), 3), tf.one_hot(whole(x[0], 2), 3, 5.0, -1.0, axis=1)],
    "reverse_sequence": lambda x: [
        tf.reverse_sequence(x, tf.range(size(x, 0)) + 3, 1, 0),
        tf.reverse_sequence(tf.transpose(x, [1, 2, 0, 3]), tf.range(size(x, 0)) + 3, 0, 2),
    ],
    "scatter": lambda x: [
        tf.scatter_nd([[1], [3], [1]], x[0, :3], [5, size(x, 2), 4]),
        [
            getattr(tf, f"tensor_scatter_nd_{k}")(x, [[0, 1], [1, 2]], x[0, 3:5])
            for k in ("update", "add", "sub", "max")
        ],
    ],
    "sparse_to_dense": lambda x: v1.sparse_to_dense([[0, 1], [2, 0]], [3, 2], x[0, 0, 0, :2], 7.0),
    "where": lambda x: [tf.where(x > 1), tf.boolean_mask(x, x[..., 0] > 0)],
    "partition_stitch": lambda x: tf.dynamic_stitch(
        tf.dynamic_partition(tf.range(size(x, 1)), tf.range(size(x, 1)) % 2, 2),
        [2 * part for part in tf.dynamic_partition(x[0], tf.range(size(x, 1)) % 2, 2)],
    ),
    "sets": lambda x: [tf.unique_with_counts(whole(x[0, :, 0, 0], 2)), raw.ListDiff(x=whole(x[0, :, 0, 0]), y=[0, 1])],
    "search": lambda x: [tf.searchsorted(tf.sort(whole(x[0, 0], 2)), whole(x[0, 1], 2), s) for s in ("left", "right")],
    "diagonals": lambda x: [
        tf.linalg.band_part(x, 1, -1),
        tf.linalg.diag(x[0]),
        tf.linalg.diag_part(x),
        tf.eye(size(x, 1)),
    ],
    "set_diagonal": lambda x: [tf.linalg.set_diag(x, x[:, :, 0]), tf.linalg.tensor_diag(x[0, 0, 0])],
    "reductions": lambda x: [f(x, [1, -1]) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)],
    "reductions_more": lambda x: [tf.reduce_prod(x, 3, True), tf.reduce_sum(x), tf.reduce_sum(x, []), tf.nn.l2_loss(x)],
    "norms": lambda x: [tf.math.reduce_euclidean_norm(x, 1), tf.nn.l2_normalize(x, -1), tf.nn.moments(x, [1, 2])],
    "positions": lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), tf.nn.top_k(x, 2), tf.argsort(x[0, 0])],
    "in_top_k": lambda x: tf.math.in_top_k(tf.argmax(x[0, 0], 1), x[0, 1], 2),
    "running": lambda x: [tf.cumsum(x, 2, exclusive=True, reverse=True), tf.math.cumprod(x, -1)],
    "segments": lambda x: [
        tf.math.unsorted_segment_sum(x[0, :4], [2, -1, 0, 2], 4),
        tf.math.unsorted_segment_max(x[0, :4], [1, 1, 0, 2], 3),
        tf.math.segment_mean(x[0, :4], [0, 0, 2, 2]),
        tf.math.segment_min(x[0, :4], [0, 0, 2, 2]),
        tf.sparse.segment_sqrt_n(x[0], [4, 1, 2], [0, 0, 1]),
    ],
    "counts": lambda x: [
        tf.math.bincount(abs(whole(x[0, 0], 2)), minlength=3, maxlength=3, axis=-1, binary_output=flag)
        for flag in (False, True)
    ],
    "weighted_counts": lambda x: tf.math.bincount(abs(whole(x, 2)), x, minlength=4, maxlength=4),
    "sparse_product": lambda x: tf.sparse.sparse_dense_matmul(
        tf.SparseTensor([[0, 1], [0, 3], [2, 1]], x[0, 0, 0, :3], [3, 4]), x[0, 0], adjoint_b=True
    ),
    "odds_and_ends": lambda x: [
        raw.NthElement(input=x, n=1),
        tf.unravel_index(tf.argmax(x[0, 0], 0, tf.int32) * 7, tf.shape(x)),
        tf.linalg.cross(x[..., :3], x[..., 1:]),
        raw.InplaceUpdate(x=x * 2, i=[1], v=x[:1]),
    ],
    "conv": lambda x: [tf.nn.conv2d(x, KERNEL, s, p) for s in (1, 2) for p in ("SAME", "VALID")],
    "conv_variants": lambda x: [
        tf.nn.conv2d(x, KERNEL, 1, "SAME", dilations=2),
        tf.nn.conv2d(x, KERNEL, [1, 2], [[0, 0], [2, 0], [0, 1], [0, 0]]),
        tf.nn.conv1d(x[:, 0], KERNEL[0], 2, "SAME"),
        tf.nn.conv3d(x[None], noise(2, 2, 2, 4, 3), [1, 1, 2, 1, 1], "SAME"),
    ],
    "conv_grouped": lambda x: tf.nn.conv2d(x, noise(3, 3, 2, 6), 1, "SAME"),
    "conv_of_data": lambda x: tf.nn.conv2d(x, tf.reshape(x[0, :2, :2, :], [1, 1, 4, 4]), 1, "SAME"),
    "depthwise": lambda x: [
        tf.nn.depthwise_conv2d(x, DEPTHWISE, [1, 2, 2, 1], "SAME"),
        tf.nn.separable_conv2d(x, DEPTHWISE, noise(1, 1, 8, 3), [1] * 4, "VALID"),
    ],
    "conv_transposed": lambda x: [upsampled(x, *case) for case in ((2, 0, "SAME"), (2, -1, "SAME"), (2, 2, "VALID"))],
    "conv_transposed_to_shape": lambda x: tf.nn.conv2d_transpose(
        tf.nn.conv2d(x, KERNEL, 2, "SAME"), KERNEL, tf.shape(x), 2, "SAME"
    ),
    "conv_fused_with_padding": lambda x: raw.FusedResizeAndPadConv2D(
        input=x[:1],  # TensorFlow's kernel repeats the first image of a batch
        size=[8, 8],
        paddings=[[0, 0], [1, 1], [1, 1], [0, 0]],
        filter=KERNEL,
        mode="REFLECT",
        strides=[1] * 4,
        padding="VALID",
    ),
    "pools": lambda x: [f(x - 3, 3, 2, p) for f in (tf.nn.max_pool2d, tf.nn.avg_pool2d) for p in ("SAME", "VALID")],
    "pool_variants": lambda x: [
        tf.nn.max_pool2d(x - 3, 3, 2, [[0, 0], [1, 0], [2, 1], [0, 0]]),
        raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 1, 2, 1], padding="SAME"),
        tf.nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        [f(x[None], 2, 2, "SAME") for f in (tf.nn.max_pool3d, tf.nn.avg_pool3d)],
    ],
    "pool_with_argmax": lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "SAME", include_batch_in_index=True),
    "patches": lambda x: tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
    "morphology": lambda x: tf.nn.dilation2d(x, noise(2, 3, 4), [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
    "blocks": lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, :6, :4], 2)],
    "space_to_batch": lambda x: [
        y := tf.space_to_batch(x, [3, 1], [[1, 1], [0, 1]]),
        tf.batch_to_space(tf.tanh(y), [3, 1], [[2, 0], [1, 0]]),
    ],
    "dilated_pool": lambda x: tf.nn.pool(x, [2, 2], "MAX", padding="VALID", dilations=[2, 2]),
    "products": lambda x: [tf.matmul(x, x, transpose_b=True), tf.matmul(x[0, 0], x[0, 1], True), x @ noise(4, 3)],
    "einsum": lambda x: [tf.einsum("nhwc,cd->nhd", x, noise(4, 3)), tf.tensordot(x, noise(4, 3), 1)],
    "batch_norm": lambda x: [batch_norm(x, is_training=False)[0], batch_norm(x, exponential_avg_factor=0.3)],
    "lrn_softmax": lambda x: [tf.nn.lrn(x, 1, 2.0, 0.3, 0.75), tf.nn.softmax(x), tf.nn.log_softmax(x, axis=1)],
    "cross_entropy": lambda x: [
        tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(-x), x),
        tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmin(x, -1), x),
    ],
    "resize_by_factor": lambda x: [
        tf.image.resize(x, tf.shape(x)[1:3] * 2, m) for m in ("nearest", "bilinear", "bicubic")
    ],
    "crop_and_resize": lambda x: [
        tf.image.crop_and_resize(x, [[0.1, 0.2, 0.8, 0.7], [0.9, -0.2, 0.3, 1.1]], [1, 0], s, m, 2.0)
        for s, m in (([3, 4], "bilinear"), ([1, 5], "nearest"))
    ],
    "contrast": lambda x: tf.image.adjust_contrast(x, 1.5),
    "spectrogram": lambda x: tf.abs(tf.signal.stft(tf.reshape(x, [size(x, 0), -1]), 24, 8, 32)),
    "fourier": lambda x: [
        tf.signal.irfft(tf.signal.rfft(x) * tf.signal.rfft(-x)),
        tf.math.imag(tf.signal.fft2d(tf.complex(x, x * x))[:, 1]),
        tf.math.real(tf.math.conj(tf.signal.ifft(tf.cast(x, tf.complex64)))),
        tf.signal.irfft2d(tf.signal.rfft2d(x, [4, 6]), [4, 6]),
    ],
    "cepstrum": lambda x: [
        tf.signal.mfccs_from_log_mel_spectrograms(x),
        tf.math.angle(tf.square(tf.complex(x, x + 1)) / tf.complex(2.0, x)),
    ],
    "fake_quant": lambda x: [
        tf.quantization.fake_quant_with_min_max_args(x, -1.0, 2.0),
        tf.quantization.fake_quant_with_min_max_vars(x, -1.1, 0.7, 4, True),
        tf.quantization.fake_quant_with_min_max_vars(x, 0.5, 2.0, 12),
        tf.quantization.fake_quant_with_min_max_vars_per_channel(x, -abs(CHANNEL), abs(CHANNEL) + 1),
    ],
    "quantize_and_dequantize": lambda x: [
        tf.quantization.quantize_and_dequantize_v2(x, -1.0, 2.0, signed, 6, True, narrow_range=narrow)
        for signed, narrow in ((True, True), (True, False), (False, False))
    ],
}
for method in ("Bilinear", "NearestNeighbor"):
    ANY_SIZE[f"resize_{method}"] = lambda x, op=f"Resize{method}": [
        getattr(raw, op)(images=x, size=[12, 5], **flags)
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ]


def lstm_operands():
    peepholes = {name: noise(3, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
    return {"cs_prev": noise(7, 3), "h_prev": noise(7, 3, seed=1), "w": noise(7, 12), "b": noise(12), **peepholes}


def corners(x):
    low = tf.sigmoid(x[..., :2]) * 0.5
    return tf.concat([low, low + tf.sigmoid(x[..., 2:]) * 0.7], -1)


def suppressed(x, op, **more):
    boxes, scores = tf.reshape(corners(x), [-1, 4]), tf.reshape(tf.reduce_sum(x, -1), [-1])
    return op(boxes=boxes, scores=scores, max_output_size=30, iou_threshold=0.4, **more)


def dequantized(x, mode, low, high, dtype=tf.quint8):
    levels = np.arange(0, 256, 64) + 11 - 128 * (dtype == tf.qint8)
    return x * raw.Dequantize(
        input=tf.bitcast(levels.astype("i1" if dtype == tf.qint8 else "u1"), dtype),
        min_range=low,
        max_range=high,
        mode=mode,
    )


FIXED_SIZE = {
    "squeeze_all": lambda x: tf.squeeze(x[:1, :, :1]),
    "ensure_shape": lambda x: tf.ensure_shape(tf.boolean_mask(x, x[:, 0, 0, 0] < 99), [2, None, 6, 4]),
    "tiles_as_patches": lambda x: tf.image.extract_patches(x[:, :6], [1, 2, 2, 1], [1, 2, 2, 1], [1] * 4, "VALID"),
    "conv3d_transposed": lambda x: tf.nn.conv3d_transpose(x[None], noise(2, 3, 3, 3, 4), [1, 4, 14, 12, 3], 2, "SAME"),
    "depthwise_transposed": lambda x: tf.nn.depthwise_conv2d_backprop_input(
        [2, 14, 12, 2], noise(3, 3, 2, 2), x, [1, 2, 2, 1], "SAME"
    ),
    "resize_bicubic": lambda x: [
        raw.ResizeBicubic(images=x, size=[12, 5], **flags)
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ],
    "resize_area": lambda x: [raw.ResizeArea(images=x, size=[3, 8], align_corners=flag) for flag in (False, True)],
    "resize_kernels": lambda x: [
        tf.image.resize(x, [3, 10], method, antialias=True)
        for method in ("bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
    ],
    "suppression": lambda x: [
        suppressed(x, raw.NonMaxSuppressionV2),
        suppressed(x, raw.NonMaxSuppressionV3, score_threshold=0.5),
        suppressed(x, raw.NonMaxSuppressionV4, score_threshold=0.5, pad_to_max_output_size=True),
        suppressed(x, raw.NonMaxSuppressionV5, score_threshold=0.5, soft_nms_sigma=0.0),
    ],
    "soft_suppression": lambda x: [
        suppressed(x, raw.NonMaxSuppressionV5, score_threshold=lowest, soft_nms_sigma=0.25, pad_to_max_output_size=pad)
        for lowest, pad in ((0.0, False), (0.8, False), (0.8, True))
    ],
    "combined_suppression": lambda x: [
        tf.image.combined_non_max_suppression(corners(x)[:, :, :kinds], x[:, :, 3:, 0], 3, 8, 0.4, 0.1)
        for kinds in (1, 3)
    ],
    "lstm_cell": lambda x: raw.LSTMBlockCell(x=x[0, :, 0], **lstm_operands(), use_peephole=True, cell_clip=0.8),
    "block_lstm": lambda x: [
        op(seq_len_max=tf.constant(5, tf.int64), x=tf.transpose(x[0], [1, 0, 2]), **lstm_operands())[6]
        for op in (raw.BlockLSTM, raw.BlockLSTMV2)
    ],
    "gru_cell": lambda x: raw.GRUBlockCell(
        x=x[0, :, 0], h_prev=noise(7, 3), w_ru=noise(7, 6), w_c=noise(7, 3), b_ru=noise(6), b_c=noise(3)
    ),
    "dequantize": lambda x: [
        dequantized(x, mode, low, high, dtype)
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for low, high, dtype in ((-1.3, 2.1, tf.quint8), (0.5, 2.0, tf.quint8), (-3.0, 1.0, tf.qint8))
    ],
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_at_dynamic_sizes(tmp_path, name):
    check(tmp_path, ANY_SIZE[name], IMAGES)


@pytest.mark.parametrize("name", FIXED_SIZE)
def test_at_fixed_sizes(tmp_path, name):
    check(tmp_path, FIXED_SIZE[name], IMAGE)


def test_channels_first(tmp_path):
    """TensorFlow's CPU kernels may refuse NCHW, so the answers come from NHWC."""

    def layers(x, layout):
        x = tf.nn.bias_add(tf.nn.conv2d(x, noise(3, 2, 4, 4), [2, 1], "SAME", layout), CHANNEL, layout)
        x = batch_norm(x, data_format=layout, is_training=False)[0]
        x = tf.nn.max_pool2d(x, [1, 2], 1, "VALID", layout) + tf.nn.avg_pool2d(x, [1, 2], 1, "VALID", layout)
        return tf.nn.depth_to_space(tf.nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "SAME", layout), 2, layout)

    feed = {"x": IMAGE["x"].transpose(0, 3, 1, 2).copy()}
    path = save(build(lambda x: layers(x, "NCHW"), feed)[0], tmp_path)
    check_file(path, feed, {"y0": layers(IMAGE["x"], "NHWC").numpy().transpose(0, 3, 1, 2)}, TARGETS)


DILATED = {
    "conv": lambda x: tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "VALID", dilations=[3, 2]),
    "conv1d": lambda x: tf.nn.with_space_to_batch(
        x[:, 0], [2], "SAME", lambda y, _, padding: tf.nn.conv1d(y, KERNEL[0], 1, padding) + noise(6), [3, 4, 6]
    ),
}


@pytest.mark.parametrize("feeds", [IMAGE, IMAGES], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", DILATED)
def test_space_to_batch_around_a_convolution_is_dilation(tmp_path, name, feeds):
    graph = read(check(tmp_path, DILATED[name], feeds))
    assert "space_to_batch" not in ops_of(graph)
    assert [max(node.attrs["dilations"]) > 1 for node in graph if node.op == "conv"] == [True]
    assert all(node.inputs[1].is_constant for node in graph if node.op == "pad")


def test_fake_quant_keeps_its_scales(tmp_path):
    def layer(x):
        weights = tf.quantization.fake_quant_with_min_max_vars(KERNEL, -2.54, 2.54, narrow_range=True)
        return tf.nn.conv2d(tf.quantization.fake_quant_with_min_max_vars(x, -0.55, 2.0), weights, 1, "SAME")

    found = {
        node.inputs[0].is_constant: node.attrs["params"]
        for node in read(check(tmp_path, layer, IMAGE))
        if node.op == "dequantize"
    }
    assert (float(found[True].scale), int(found[True].zero_point)) == (pytest.approx(0.02), 0)
    assert (float(found[False].scale), int(found[False].zero_point)) == (pytest.approx(0.01), 55 - 128)


def test_random_numbers_keep_their_distribution(tmp_path):
    def draw(x):
        classes = tf.random.categorical(tf.math.log([[0.2, 0.8]]) + x, 4000)
        return tf.random.normal([4000], 3, 2), tf.random.uniform([4000], 2, 5, tf.int32), classes

    graph_def, outputs = build(draw, {"x": np.float32(0)})
    graph = read(save(graph_def, tmp_path), outputs=outputs)
    normal, integers, classes = evaluate_graph(graph, [np.zeros((), "f")])
    assert (normal.mean(), normal.std(), classes.mean()) == pytest.approx((3, 2, 0.8), rel=0.1)
    assert set(integers.tolist()) == {2, 3, 4}
    assert "random" in graph.notes[0]
