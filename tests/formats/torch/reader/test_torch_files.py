"""Names, cuts, live modules, older layouts, and files that must be refused."""

import io
import json
import pickle
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from formats.torch.reader.models import answers, check, randn, save
from support import assert_close, check_file, run_file
from torch import nn

import nnferry
from nnferry.formats.torch import reader
from nnferry.samples.sizes import SizeSearch
from nnferry.source import read_options

X, MASK = randn(2, 4), randn(2, 3)
SHAPES = {"x": (2, 4), "mask": (2, 3)}


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.drop = nn.Linear(4, 3), nn.Dropout()

    def forward(self, x, mask):
        return self.drop(torch.relu(self.layer(x))) - mask


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    return {form: save(Small().eval(), (X, MASK), form, folder) for form in ("trace", "script", "export")}


def read(path, **options):
    return reader.read(path, read_options(**options)).graph


def rewritten(path, target, change):
    """A copy in which `change(name, content)` gives each member's content, or None to leave it out."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            if (content := change(name.partition("/")[2], source.read(name))) is not None:
                copy.writestr(name, content)
    return target


def test_converting_does_not_import_torch(files, tmp_path):
    calls = [
        f"nnferry.convert({str(path)!r}, {str(tmp_path / 'out.mnn')!r}, inputs={SHAPES})" for path in files.values()
    ]
    subprocess.run(
        [sys.executable, "-c", f"import sys, nnferry; {'; '.join(calls)}; assert 'torch' not in sys.modules"],
        check=True,
    )


@pytest.mark.parametrize("form", ["script", "export"])
def test_inputs_are_picked_by_name_or_renamed_in_order(files, form):
    expected = answers(Small().eval(), (X, MASK))
    for feed in ({"mask": MASK.numpy(), "x": X.numpy()}, {"first": X.numpy(), "second": MASK.numpy()}):
        inputs = {name: array.shape for name, array in feed.items()}
        assert [value.name for value in read(files[form], inputs=inputs).inputs] == list(feed)
        check_file(files[form], feed, expected, "onnx", inputs=inputs)
        assert_close(run_file(files[form], feed), expected)
    with pytest.raises(nnferry.Error, match="did you mean mask"):
        read(files[form], inputs={"masc": (2, 3)})


def test_missing_shapes_give_an_example(files):
    with pytest.raises(nnferry.Error, match=r"forward\(x: Tensor, mask: Tensor\).*--input x:1x3x224x224"):
        read(files["script"])


def test_a_trace_takes_the_shapes_that_it_records(files, tmp_path):
    report = nnferry.convert(files["trace"], tmp_path / "o.mnn", verify=True)
    assert report.verified and [(x.name, x.shape) for x in report.inputs] == [("x", (2, 4)), ("mask", (2, 3))]
    assert "traced with, [2, 4]" in report.targets[0].notes[0]


def test_a_static_program_keeps_its_sizes(files):
    with pytest.raises(nnferry.Error, match="exported as"):
        read(files["export"], inputs={"x": (5, 4)})


@pytest.mark.parametrize(
    ("form", "linear", "relu"), [("trace", "layer/linear", "forward/relu"), ("export", "linear", "relu")]
)
def test_cuts(files, form, linear, relu):
    check_file(
        files[form],
        {linear: MASK.numpy()},
        {relu: MASK.relu().numpy()},
        "onnx",
        inputs={linear: (2, 3)},
        outputs=[relu],
    )


@pytest.mark.parametrize("form", ["trace", "export"])
def test_every_unsupported_operator_is_named(form, tmp_path):
    path = save(lambda x: (torch.digamma(torch.lgamma(x.abs())), x + 1), (X,), form, tmp_path)
    with pytest.raises(nnferry.Error, match=r"(?s)aten::digamma.*aten::lgamma"):
        read(path, inputs={"x": (2, 4)})
    assert read(path, inputs={"x": (2, 4)}, outputs=["output_1"]).output_names == ["output_1"]


def test_a_custom_operator(tmp_path):
    library = torch.library.Library("nnferry_test", "FRAGMENT")
    library.define("shift(Tensor x, float by, *, bool twice) -> (Tensor, Tensor)")
    library.impl("shift", lambda x, by, *, twice: (x + by * (1 + twice), -x), "CompositeExplicitAutograd")

    @nnferry.custom_operator("torch", "nnferry_test::shift")
    def shift(b, x, by, *, twice):
        return b.add(x, by * (1 + twice)), b.neg(x)

    def model(x):
        return torch.ops.nnferry_test.shift(x, 0.5, twice=True)

    check(model, X)


def test_a_size_keeps_to_its_own_range(tmp_path):
    """PyTorch gives two programs' sizes the same name, whatever their ranges."""

    class Head(nn.Module):
        def forward(self, x):
            return nn.functional.adaptive_avg_pool1d(x, 5)

    for most, length in ((5, 5), (64, 23)):
        x = randn(2, length)
        program = torch.export.export(Head(), (x,), dynamic_shapes=({1: torch.export.Dim("T", min=3, max=most)},))
        torch.export.save(program, path := tmp_path / f"{most}.pt2")
        check_file(path, {"x": x}, answers(Head(), (x,)), "numpy")
        assert f"axis 1 of x from 3 to {most}; the file accepts other sizes too" in read(path).notes[0]
        (chosen,) = next(iter(SizeSearch(read(path), {}, {}))).values()
        assert 3 <= chosen <= most, "verification must choose sizes that PyTorch accepts"
        with pytest.raises(nnferry.Error, match=f"from 3 to {most}"):
            read(path, inputs={"x": (2, most + 1)})


def test_training_mode(tmp_path):
    with pytest.raises(nnferry.Error, match=r"eval\(\)"):
        read(save(Small(), (X, MASK), "trace", tmp_path), inputs=SHAPES)
    assert "training mode" in read(save(Small(), (), "script", tmp_path), inputs=SHAPES).notes[0]


def test_a_live_module(tmp_path):
    model, inputs = Small(), {"x": ("N", 4), "mask": ("N", 3)}
    nnferry.convert(model, tmp_path / "out.tflite", example_inputs=(X[:1], MASK[:1]), inputs=inputs)
    assert model.training
    x, mask = randn(5, 4), randn(5, 3)
    assert_close(run_file(tmp_path / "out.tflite", {"x": x, "mask": mask}), answers(model.eval(), (x, mask)))
    with pytest.raises(nnferry.Error, match="cannot capture"):
        nnferry.convert(model, tmp_path / "out.mnn", example_inputs=(MASK, MASK))


def test_stored_views_ties_and_bfloat16(tmp_path):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.turned = self.tied = nn.Parameter(randn(7, 4)[3:].t())
            self.short = nn.Parameter(randn(4).bfloat16())

        def forward(self, x):
            return x @ self.turned @ self.tied + self.short.float()

    check_file(save(Odd(), (X,), "script", tmp_path), {"x": X}, answers(Odd(), (X,)), "onnx", inputs={"x": (2, 4)})


def test_the_layout_of_earlier_exports(files, tmp_path):
    with zipfile.ZipFile(files["export"]) as archive:
        program = json.loads(archive.read("export/models/model.json"))
    for node in program["graph_module"]["graph"]["nodes"]:
        for argument in node["inputs"]:
            del argument["kind"]
    torch.save(Small().state_dict(), weights := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "old.pt2", "w") as archive:
        archive.writestr("serialized_exported_program.json", json.dumps(program))
        archive.writestr("serialized_state_dict.pt", weights.getvalue())
    check_file(tmp_path / "old.pt2", {"x": X, "mask": MASK}, answers(Small().eval(), (X, MASK)), "onnx")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("whole", [True, False])
def test_checkpoints_are_explained(zipped, whole, tmp_path):
    model = nn.Linear(2, 2)
    torch.save(model if whole else model.state_dict(), tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(nnferry.Error, match=r"(?s)no graph.*torch\.export\.save"):
        nnferry.convert(tmp_path / "model.pt", tmp_path / "out.mnn")


def test_nothing_in_a_file_is_executed(files, tmp_path):
    marker = tmp_path / "marker"

    class Opens:
        def __reduce__(self):
            return open, (str(marker), "w")

    call = f"open({str(marker)!r}, 'w')"
    size = json.dumps({"as_expr": {"expr_str": f"{call}.close()"}}).encode()
    changes = [
        ("script", "allow-list", lambda name, data: pickle.dumps(Opens(), 2) if name == "data.pkl" else data),
        ("script", "open", lambda name, data: data.replace(b"torch.relu(", f"torch.relu({call}, ".encode())),
        ("export", "size expression", lambda name, data: data.replace(b'{"as_int": 2}', size)),
    ]
    for form, message, change in changes:
        with pytest.raises(nnferry.Error, match=message):
            read(rewritten(files[form], tmp_path / "changed.pt", change), inputs=SHAPES)
    assert not marker.exists()


def test_members_that_expand_too_far_are_refused(files, tmp_path):
    path = rewritten(
        files["script"], tmp_path / "big.pt", lambda name, data: bytes(300 << 20) if name == "data/0" else data
    )
    with pytest.raises(nnferry.Error, match="past the limit"):
        read(path, inputs=SHAPES)


@pytest.mark.parametrize("form", ["script", "export"])
def test_short_or_missing_weights_are_refused(files, form, tmp_path):
    for damage, message in ((lambda data: data[:-4], "too few"), (lambda data: None, "no member")):

        def change(name, data, damage=damage):
            return damage(data) if name in ("data/0", "data/weights/weight_0") else data

        with pytest.raises(nnferry.Error, match=message):
            read(rewritten(files[form], tmp_path / "short.pt", change), inputs=SHAPES)


@pytest.mark.parametrize("form", ["script", "export"])
def test_changed_bytes_end_in_an_error_or_a_model(files, form, tmp_path):
    """Checksums are made right again, so that the changes reach the parsers."""
    rng, refused = random.Random(0), 0

    def change(name, data):
        if not name.endswith((".py", "data.pkl", ".json")) or rng.random() < 0.5:
            return data
        changed = np.frombuffer(data, np.uint8).copy()
        changed[rng.randrange(len(data))] = rng.choice(data)
        return changed.tobytes()

    for _ in range(150):
        try:
            read(rewritten(files[form], tmp_path / "changed.pt", change), inputs=SHAPES)
        except nnferry.Error:
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize(
    "function", [torch.mul, torch.add, torch.sub, torch.div, lambda n, k: k * n, lambda n, k: k - n]
)
def test_a_traced_integer_tensor_and_a_python_float_give_what_pytorch_loads(tmp_path, function):
    class Offset(nn.Module):
        def forward(self, x):
            return function(x.argmax(1), 0.0125)

    torch.jit.trace(Offset(), X).save(path := tmp_path / "m.pt")
    want = torch.jit.load(path)(X).numpy()
    report = nnferry.convert(path, tmp_path / "m.onnx", inputs={"x": (2, 4)})
    assert report.outputs[0].dtype == want.dtype.name == "float32"
    assert_close(run_file(tmp_path / "m.onnx", {"x": X})["output_0"], want)
