"""The ATen table against PyTorch. Each case returns several results, since capturing a model takes most of the time."""

import pytest
import torch
from formats.torch.reader.models import check, randn
from torch.nn import functional as F

X = randn(2, 4, 6, 6)
WHOLE = torch.tensor([[-7, -4, 3], [0, 5, 9]])
INDEX = torch.tensor([[1, 0], [-1, 2]])
WEIGHT, MATRIX = randn(6, 2, 3, 3), randn(6, 6)


def promotion(n):
    half = torch.tensor(0.5)
    return n / 2, n * 0.5, n + half, n.int() + torch.tensor(1), (n > 0) + 1, (n > 0) | (n < -5), n.sum(), n.sqrt()[1]


def integer_division(n):
    modes = (torch.div(n, divisor, rounding_mode=mode) for divisor in (2, -2) for mode in ("floor", "trunc"))
    return *modes, n // -3, n % -3, torch.fmod(n, 3), (n * 0.75).long(), n**2, n.clamp(-1, 4), n.clamp(min=0.5)


def slices(x):
    narrowed = torch.narrow(x, -1, -4, 3), x.select(-2, -1), torch.ops.aten.slice(x, -1, None, 2**63 - 1, 4)
    return x[..., -100:-1:2], x[:, 1:100], x[1, :, None, -2], *narrowed, *x.chunk(4, 2), *x.split([1, 3], 1)


def indexing(x):
    mask = torch.tensor([True, False, True, True])
    gathered = x.gather(3, x.argsort(3)[:1, :2]), x.index_select(2, INDEX[0]), x.take(INDEX)
    return x[:, INDEX], x[:, INDEX, INDEX[0]], x[INDEX[0], :, INDEX], x[:, mask], *gathered


def scatters(x):
    index = torch.tensor([[0, 2, 2], [1, 0, 1]])
    y = x[0, 0]
    reduced = (y.scatter_reduce(0, index, y, how, include_self=False) for how in ("mean", "amax", "prod"))
    put = y.index_put((index[0], index[1]), y[0, :3], accumulate=True)
    return (
        y.scatter(1, index[:, :2], 2.0),
        y.scatter_add(0, index, y),
        *reduced,
        put,
        y.index_add(1, index[0], y[:, :3]),
    )


def reductions(x):
    norms = x.norm(dim=1), x.norm(1, dim=(2, 3)), F.normalize(x, dim=-1), F.cosine_similarity(x, x[:1] + 1)
    return x.var(), x.std((1, 2), correction=2), *x.max(1), x.argmin(), x.logsumexp(2), x.cumsum(1), *norms


def windows(x):
    same = F.conv2d(x, WEIGHT[..., :2], padding="same", dilation=(1, 3), groups=2)
    transposed = F.conv_transpose2d(x, WEIGHT[:4], stride=2, padding=1, output_padding=1)
    average = F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 4, 3, 1, True, divisor_override=5)
    pooled = *F.max_pool2d(x[0], 3, 2, 1, return_indices=True), F.adaptive_avg_pool2d(x, (4, 5))
    return same, transposed, *average, *pooled, F.fold(F.unfold(x, 2), 6, 2), F.pixel_shuffle(x, 2)


def resizing(x):
    nearest = (F.interpolate(x, scale_factor=1.7, mode=mode) for mode in ("nearest", "nearest-exact"))
    smooth = (F.interpolate(x, scale_factor=0.6, mode=mode) for mode in ("bilinear", "bicubic"))
    corners = F.interpolate(x, (9, 4), mode="bilinear", align_corners=True)
    grid = F.affine_grid(x[:, 0, :2, :3], [2, 4, 5, 3], align_corners=False)
    softened = F.interpolate(x, (4, 3), mode="bilinear", antialias=True)
    return *nearest, *smooth, corners, softened, F.grid_sample(x, grid, align_corners=False)


def padding(x):
    modes = (F.pad(x, (-1, 3, 2, 0), mode) for mode in ("reflect", "replicate", "circular"))
    return *modes, F.pad(x, (1, -2), value=3.0), x.roll((1, -2), (1, 3)), x.repeat_interleave(2, 1), x.flip(1).tril(-1)


def activations(x):
    curves = F.celu(x, 0.5), F.selu(x), F.mish(x), F.softplus(x, 3, 0.2), F.glu(x, 1), F.logsigmoid(x)
    return *curves, F.prelu(x, X[0, :, 0, 0]), F.group_norm(x, 2), F.instance_norm(x), F.rms_norm(x, (6,))


def attention(x):
    blind = MATRIX > 0
    blind[2] = False
    shared = F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True)
    masked = (F.scaled_dot_product_attention(x, x, x, mask, scale=0.3) for mask in (blind, MATRIX))
    return shared, *masked, torch.einsum("bhij,jk->bkhi", x, MATRIX), torch.baddbmm(MATRIX, x[0], x[1], beta=2)


def spectra(x):
    window, signal = torch.hann_window(12), x.flatten(1)
    spectrum = torch.stft(signal, 16, 4, 12, window, return_complex=True)
    turned = torch.view_as_complex(x.view(2, 4, 6, 3, 2)) * torch.polar(MATRIX[:, :3].abs(), MATRIX[:, 3:])
    filtered = torch.istft(spectrum * spectrum.abs().sigmoid(), 16, 4, 12, window, length=140)
    return spectrum.abs(), torch.view_as_real(turned), filtered, torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho"))


def fake_quantization(x):
    scales, zeros = torch.tensor([0.1, 0.02, 0.3, 0.05]), torch.tensor([0, 1, -2, 3], dtype=torch.int32)
    channels = torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7)
    return torch.fake_quantize_per_tensor_affine(x, 0.01, 100, 0, 255), channels


def repeats(n):
    runs = torch.unique_consecutive(n.clamp(-4, 3), return_inverse=True, return_counts=True)
    return *runs, torch.kron(n, n[0]), torch.inner(n, n), torch.dstack([n, n + 1]), torch.cartesian_prod(n[0], n[1])


@pytest.mark.parametrize("function", [promotion, integer_division, repeats])
def test_integers(function):
    check(function, WHOLE)


@pytest.mark.parametrize(
    "function",
    [slices, indexing, scatters, reductions, windows, resizing, padding, activations, attention, spectra],
)
def test_floats(function):
    check(function, X)


def test_fake_quantization():
    check(fake_quantization, X, forms="trace")


@pytest.mark.parametrize("function", [slices, reductions, activations])
def test_core_aten(function):
    check(function, X, forms="core", targets="numpy")


def test_sizes_computed_at_run_time():
    def model(x):
        rows, columns = x.shape
        scaled = x.view(rows * 2, -1) / columns**0.5
        return x[: rows // 2, -(columns - 1) :], x[rows - 1], x.narrow(0, 1, rows - 2), scaled, torch.arange(rows)

    check(model, randn(6, 4), randn(5, 8), shapes=[("rows", "columns")], forms="trace")


def test_dynamic_program():
    def model(x):
        resized = [F.interpolate(x, scale_factor=1.5, mode=mode) for mode in ("bilinear", "area")]
        tokens = x.flatten(2).transpose(1, 2)
        return resized, F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True), x[x > 0.5], x[:, :, 1:]

    check(model, randn(2, 3, 4, 6), randn(3, 3, 7, 5), shapes=[("N", 3, "H", "W")], forms="export")


@pytest.fixture(scope="module")
def vision():
    """torchvision's schemas, over plain implementations."""
    library = torch.library.Library("torchvision", "FRAGMENT")
    library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    library.define(
        "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
        "int sampling_ratio, bool aligned) -> Tensor"
    )

    def overlap(one, other):
        shared = (torch.minimum(one[2:], other[2:]) - torch.maximum(one[:2], other[:2])).clamp(min=0).prod()
        return shared / ((one[2:] - one[:2]).prod() + (other[2:] - other[:2]).prod() - shared)

    def nms(boxes, scores, threshold):
        kept = []
        for index in scores.argsort(descending=True).tolist():
            kept += [index] * all(overlap(boxes[index], boxes[other]) <= threshold for other in kept)
        return torch.tensor(kept)

    def roi_align(x, rois, scale, height, width, ratio, aligned):
        pooled = []
        for image, left, top, right, bottom in rois.tolist():
            across, down = (
                (scale * (start + (end - start) * (torch.arange(n * ratio) + 0.5) / (n * ratio)) - 0.5 * aligned)
                / (size - 1)
                for start, end, n, size in ((left, right, width, x.shape[3]), (top, bottom, height, x.shape[2]))
            )
            grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)[None] * 2 - 1
            pooled.append(F.avg_pool2d(F.grid_sample(x[int(image)][None], grid, "bilinear", "border", True), ratio))
        return torch.cat(pooled)

    library.impl("nms", nms, "CPU")
    library.impl("roi_align", roi_align, "CPU")
    yield torch.ops.torchvision
    library._destroy()


def test_torchvision(vision):
    def model(x, rois, scores):
        kept = vision.nms(rois[:, 1:], scores, 0.4)
        return kept, vision.roi_align(x, rois, 0.5, 2, 3, 2, True), vision.roi_align(x, rois, 0.5, 3, 2, 1, False)

    rois = torch.tensor([[0, 1, 1, 8, 8], [1, 1.5, 1, 8, 9], [1, 5, 0.5, 10, 4], [0, 2, 5, 6, 10.0]])
    check(model, (X, rois, torch.tensor([0.5, 0.9, -0.2, 0.7])), forms="trace")
