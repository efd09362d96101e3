"""Shapes and attributes with which MNN's obvious operator is wrong, or crashes."""

import numpy as np
import pytest
from formats.mnn.writer.mnn_files import check, conv, write
from support import check_graph, noise

from nnferry.errors import UnsupportedError
from nnferry.ops.control import branch, loop
from nnferry.ops.loops import scan
from nnferry.ops.slicing import END, slice_axis

WINDOW = {"strides": (1, 1), "dilations": (1, 1)}


@pytest.mark.parametrize(("shape", "perm"), [((1, 4, 4, 4), (0, 2, 3, 1)), ((5, 2, 3), (1, 2, 0))])
def test_a_transpose_before_packing_is_not_taken_for_channels_last(shape, perm):
    channels = shape[perm[1]]
    check(lambda b, x: conv(b, b.transpose(x, perm=perm), noise(2, channels, *[1] * (len(shape) - 2))), noise(*shape))


@pytest.mark.parametrize(("shape", "perm"), [((1, 4, 4, 4), (0, 3, 1, 2)), ((2, 3, 5), (2, 0, 1))])
def test_a_transpose_after_unpacking_is_not_taken_for_channels_last(shape, perm):
    weight = noise(shape[1], shape[1], *[3] * (len(shape) - 2))
    check(lambda b, x: b.transpose(conv(b, x, weight), perm=perm), noise(*shape))


def test_spare_lanes_do_not_show_in_added_channels():
    def build(b, x):
        return conv(b, b.pad(b.sigmoid(conv(b, x, noise(5, 3, 1, 1))), [0, 0, 0, 0, 0, 2, 0, 0]), noise(2, 7, 3, 3))

    check(build, noise(1, 3, 4, 4))


def test_select_broadcasts_its_last_operand():
    check(lambda b, x, y: b.where(b.greater(x, 0), x, y), noise(3, 4), noise(3, 1))


def test_matrix_batches_that_broadcast_each_other():
    check(lambda b, x, y: b.matmul(x, y), noise(3, 1, 2, 4), noise(1, 3, 4, 5))


def test_matrix_batches_that_pair_up_only_at_the_first_size():
    feeds = [{"x": noise(batch, 3, 2, 4), "y": noise(batch, 1, 4, 5)} for batch in (1, 2)]
    check_graph(lambda b, x, y: b.matmul(x, y), feeds, "mnn", shapes={"x": ("N", 3, 2, 4), "y": ("N", 1, 4, 5)})


@pytest.mark.parametrize(("start", "end", "step"), [(-9, END, 1), (0, -9, 1), (6, END, 2), (-1, 3, -1), (1, 5, 3)])
def test_slice_of_a_dynamic_axis(start, end, step):
    feeds = [{"x": noise(size, 2)} for size in (12, 6, 1)]
    check_graph(lambda b, x: slice_axis(b, x, 0, start, end, step), feeds, "mnn", shapes={"x": ("N", 2)})


def test_a_computed_size_of_zero_copies_nothing():
    feeds = [{"x": noise(3, size)} for size in (2, 0)]
    check_graph(lambda b, x: b.reshape(x, [x.shape[1], x.shape[0]]), feeds, "mnn", shapes={"x": ("A", "B")})


@pytest.mark.parametrize("op", ["reduce_max", "reduce_min", "reduce_sum", "reduce_prod"])
@pytest.mark.parametrize("shapes", [None, {"x0": (2, "N", 3)}])
def test_reducing_no_elements(op, shapes):
    check(lambda b, x: b.apply(op, x, axes=[1, 2]), noise(2, 0, 3), shapes=shapes)


def test_an_empty_cache_is_joined_to_its_first_entry():
    feeds = [{"past": noise(1, 2, length, 4), "new": noise(1, 2, 1, 4)} for length in (0, 3, 0)]
    check_graph(lambda b, past, new: b.concat(past, new, axis=2), feeds, "mnn", shapes={"past": (1, 2, "P", 4)})


def test_max_pool_of_masked_values():
    x = np.float32([-np.inf, -np.inf, -1e9, -2e9, -np.inf, 3]).reshape(1, 1, 1, 6)
    check(lambda b, x: b.max_pool(x, kernel=(1, 2), strides=(1, 2), dilations=(1, 1), pads=[0] * 4), x, tolerance=1e-7)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_average_pool_counts_uneven_padding(ceil_mode):
    attrs = {"kernel": (3, 3), "strides": (2, 2), "dilations": (1, 1), "pads": (0, 1, 2, 1), "ceil_mode": ceil_mode}
    check(lambda b, x: b.average_pool(x, count_pads=True, **attrs), noise(1, 3, 7, 6))


def test_grouped_and_cropped_transposed_convolutions():
    x = noise(1, 4, 6, 7)
    check(lambda b, x: b.conv_transpose(x, noise(4, 3, 2, 2), pads=(-1, 0, 1, -1), groups=2, **WINDOW), x)
    check(lambda b, x: b.conv_transpose(x, noise(4, 1, 3, 1), pads=(2, 1, 2, 2), groups=4, **WINDOW), x)


def test_same_padding_with_a_stride_beyond_the_kernel():
    attrs = {"strides": (4, 4), "dilations": (1, 1), "pads": "same_upper"}
    check(lambda b, x: b.conv(x, noise(2, 3, 1, 1), **attrs), noise(1, 3, 8, 8), shapes={"x0": (1, 3, "H", "W")})


@pytest.mark.parametrize(("old", "new"), [(14, 46), (7, 21), (26, 22), (4, 8)])
def test_nearest_resize_on_pixel_boundaries(old, new):
    check(lambda b, x: b.resize(x, [new], axes=[3], mode="nearest", coordinates="asymmetric"), noise(1, 2, 2, old))


def test_roi_align_of_boxes_without_area():
    boxes, attrs = np.float32([[1, 1, 1, 3], [3, 3, 1, 1], [0, 0, 3, 2]]), {"size": (2, 2), "spatial_scale": 1.0}
    check(
        lambda b, x, boxes: b.roi_align(x, boxes, [0] * 3, sampling_ratio=0, aligned=True, **attrs),
        noise(1, 3, 5, 5),
        boxes,
    )


def test_ties_keep_their_order():
    check(lambda b, x: b.emit("top_k", x, 11, axis=0), np.float32([1, 2, 2, 0, 1] * 6))
    boxes = np.float32([[[index, 0, index + 4, 1] for index in range(9)]])
    check(lambda b, boxes, scores: b.nms(boxes, scores, 9, 0.5), boxes, np.ones((1, 1, 9), np.float32))


def test_nonzero_finds_negative_elements():
    check(lambda b, x: b.nonzero(x), np.float32([[0, -1], [np.nan, -0.0]]))


def test_scatter_with_more_index_axes_than_addressed_ones():
    indices = np.int64([[[2], [0]], [[3], [2]]])
    check(lambda b, *operands: b.scatter_nd(*operands, reduction="add"), noise(4, 3), indices, noise(2, 2, 3))


def test_layer_norm_with_only_a_scale_or_only_a_bias():
    check(
        lambda b, x: [b.layer_norm(x, *pair, axes=[1], epsilon=1e-5) for pair in ((noise(5), None), (None, noise(5)))],
        noise(2, 5),
    )


def test_a_long_float_range_does_not_drift():
    check(lambda b, step: b.range(np.float32(0), np.float32(9999.95), step), np.float32(0.1), tolerance=1e-6)


def test_reshaping_to_a_scalar_inside_nested_branches():
    def build(b, x, outer, inner):
        return branch(b, outer, lambda b: branch(b, inner, lambda b: [b.relu(x)], lambda b: [b.neg(x)]), lambda b: [x])

    check_graph(build, [{"x": noise(3), "a": a, "b": [b]} for a in (True, False) for b in (True, False)], "mnn")


def test_a_loop_that_never_runs():
    def build(b, x, count):
        return loop(
            b, b.greater(count, 0), [count, x], lambda b, v: (b.greater(v[0], 1), [b.sub(v[0], 1), b.add(v[1], x)])
        )

    check_graph(build, [{"x": noise(3), "count": count} for count in (0, 3, 0)], "mnn")


def test_an_image_pyramid_in_a_loop():
    def build(b, x, size):
        def level(b, variables):
            whole = b.cast(variables[0], dtype=np.dtype(np.int32))
            image = b.resize(x, whole, axes=(2, 3), mode="linear", coordinates="asymmetric")
            smaller = b.mul(variables[0], 0.8)
            pixels = b.concat(variables[1], b.flatten(image), axis=0)
            return b.greater(b.reduce_min(smaller, axes=[0]), 3), [smaller, pixels]

        return loop(b, True, [size, np.zeros(1, np.float32)], level)[1]

    sizes = [np.float32([side, side + 3]) for side in range(20, 40, 2)]  # the fault shows only at times
    check_graph(build, [{"x": noise(1, 3, 20, 20), "size": size} for size in sizes], "mnn")


def test_a_stacking_loop_that_never_runs():
    def build(b, x, count):
        return scan(b, count, [x], lambda b, _, carried: (None, [b.tanh(carried[0])], [carried[0], b.neg(x)]))[1]

    feeds = [{"x": noise(size, 2), "count": count} for size, count in ((3, 0), (3, 4), (0, 2), (1, 1), (2, 0))]
    check_graph(build, feeds, "mnn", shapes={"x": ("N", 2)})


def test_a_squeezed_tensor_that_shrinks_to_one_element():
    def build(b, x):
        return b.concat(b.squeeze(x, axes=[2]), b.squeeze(b.tanh(x), axes=[2]), axis=0)

    for larger in range(2, 12):  # the fault depends on what the heap holds
        feeds = [{"x": noise(*sizes, 1)} for sizes in ((1 + larger % 3, larger), (1, 1))]
        check_graph(build, feeds, "mnn", shapes={"x": ("T", "N", 1)})


def test_too_many_axes_are_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="more than 9 axes"):
        write(tmp_path / "model.mnn", lambda b, x: b.relu(x), {"x": noise(*[2] * 10)})


@pytest.mark.parametrize(("rows", "end", "step"), [(3, 4, 3), (4, 4, 2)])
def test_a_stride_over_leading_padding_keeps_every_row(rows, end, step):
    check(lambda b, x: b.slice(b.pad(x, [0, 1, 0, 0, 0, 0]), [0], [end], axes=[1], steps=[step]), noise(1, rows, 30))
