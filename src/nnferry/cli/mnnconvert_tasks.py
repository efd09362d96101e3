"""What `nnferry mnnconvert` does. Each task takes the flags that it acts on, and any left over is an error."""

from __future__ import annotations

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import nnferry
from nnferry.cli.mnnconvert_files import TestFolder, read_input_config
from nnferry.cli.output import show
from nnferry.cli.summary import print_report
from nnferry.errors import Error, UsageError
from nnferry.formats import mnn
from nnferry.formats.base import Format
from nnferry.formats.detect import detect_format
from nnferry.formats.mnn import json_form
from nnferry.formats.mnn.reader.interface import Interface
from nnferry.formats.mnn.reader.model import SourceModel, numbers
from nnferry.ir import Sym
from nnferry.source import Source, naming, read_options
from nnferry.support.staging import Destination, staging, writing

Flags = dict[str, Any]

RUNTIME_VERSION = "3.6.1"
_DEFAULT_THRESHOLD = 0.01


def perform(flags: Flags, frameworks: dict[str, Format]) -> None:
    if flags.pop("version"):
        show([RUNTIME_VERSION])
        return
    framework = _required(flags, "framework")
    format = frameworks[framework]
    if flags.pop("OP", False):
        _check_spent(flags, "--OP")
        show(format.reader.operators())
        return
    source = Path(_required(flags, "modelFile"))
    if framework not in ("JSON", "CAFFE") and (found := detect_format(source)) is not format:
        raise Error(f"-f says {framework}, but {source} is a {found.name} model")
    if framework == "MNN" and flags.pop("info", False):
        _check_spent(flags, "--info")
        _describe(source)
    elif framework == "MNN" and "JsonFile" in flags:
        target = Path(flags.pop("JsonFile"))
        _check_spent(flags, "--JsonFile")
        _transcribe(source, target, from_json=False, to_json=True)
    elif framework == "JSON" or (framework == "MNN" and flags.get("optimizeLevel") == 0):
        target, label = Path(_required(flags, "MNNModel")), flags.pop("bizCode", None)
        _check_spent(
            {name: value for name, value in flags.items() if (name, value) != ("optimizeLevel", 0)}, "a plain copy"
        )
        _transcribe(source, target, from_json=framework == "JSON", to_json=False, label=label)
    else:
        _convert(source, framework, flags)


def _required(flags: Flags, name: str) -> Any:
    if name not in flags:
        raise UsageError(f"--{name} is required; see nnferry mnnconvert --help")
    return flags.pop(name)


def _check_spent(flags: Flags, task: str) -> None:
    if left := [f"--{name}" for name, value in flags.items() if value is not False]:
        raise UsageError(f"{', '.join(left)} would have no effect on {task}")


def _describe(source: Path) -> None:
    with naming(source):
        model = SourceModel(source)
        interface, net = Interface(model, read_options()), model.net
        lines = [f"Model default dimensionFormat is {'NHWC' if net.sourceType in ('TENSORFLOW', 'TFLITE') else 'NCHW'}"]
        lines.append("Model Inputs:")
        for name, slot in interface.inputs.items():
            table = interface.declaration(slot)
            sizes, dtype = ",".join(map(str, numbers(table.dims))), table.dtype.removeprefix("DT_").lower()
            lines.append(f"[ {name} ]: dimensionFormat: {table.dformat}, size: [ {sizes} ], type is {dtype}")
        lines += ["Model Outputs:", *(f"[ {name} ]" for name in interface.outputs)]
        if net.extraInfo and net.extraInfo.version:
            lines.append(f"Model Version: {net.extraInfo.version}")
        if net.bizCode:
            lines.append(f"Model bizCode: {net.bizCode}")
        show(lines)


def _transcribe(source: Path, target: Path, *, from_json: bool, to_json: bool, label: str | None = None) -> None:
    destination = Destination(target) if to_json else mnn.FORMAT.destination(target)
    with staging([destination], [source]) as (file,), naming(source), writing(target):
        tree = json_form.read_json(source) if from_json else json_form.read_binary(source)
        if label is not None:
            tree["bizCode"] = label
        (json_form.write_json if to_json else json_form.write_binary)(tree, file.path)
        if (weights := source.with_name(f"{source.name}.weight")).is_file():  # the tables hold offsets into it
            shutil.copyfile(weights, file.path.with_name(f"{file.path.name}.weight"))
    show([f"wrote {target}"])


def _convert(source: Path, framework: str, flags: Flags) -> None:
    target, weights = Path(_required(flags, "MNNModel")), None
    if target.suffix.lower() != mnn.FORMAT.suffix:
        raise UsageError(f"--MNNModel {target} must end in .mnn; nnferry convert writes the other formats")
    if framework == "CAFFE":
        source, weights = Path(_required(flags, "prototxt")), source
    if flags.pop("optimizeLevel", 1) == 0:
        raise UsageError("--optimizeLevel 0 is only for -f MNN: any other source has to be rewritten")
    options: Flags = _compression(flags) | {
        "weights": weights,
        "biz_code": flags.pop("bizCode", None),
        "oldest_runtime": flags.pop("targetVersion", None),
        "external_weights": flags.pop("saveExternalData", False),
        "approximate": flags.pop("useGeluApproximation", 1) == 1,
    }
    config, batch, is_static = (flags.pop(name, None) for name in ("inputConfigFile", "batch", "saveStaticModel"))
    folder = flags.pop("testdir", None)
    threshold = flags.pop("thredhold", _DEFAULT_THRESHOLD) if folder else 0
    _check_spent(flags, "this conversion")

    test = TestFolder(Path(folder)) if folder else None
    inputs: dict[str, Any] = dict(read_input_config(Path(config))) if config else {}
    if batch is not None or is_static:
        inputs = _pinned(Source.at(source, read_options(inputs, weights=weights)), batch, bool(is_static)) | inputs
    if test is None:
        report = nnferry.convert(source, target, inputs=inputs, progress=True, **options)
    else:
        sources = [source, *filter(None, [weights])]
        with staging([mnn.FORMAT.destination(target)], sources) as (file,):  # a failed test publishes nothing
            report = nnferry.convert(source, file.path, inputs=inputs, progress=True, **options)
            results = test.check(file.path, report, threshold)
        sides = [str(target.with_name(Path(side).name)) for side in report.targets[0].side_files]
        report.targets[0] = dataclasses.replace(report.targets[0], path=str(target), side_files=sides)
    print_report(report, as_json=False)
    show(["Converted Success!", *([*results, "TEST_SUCCESS"] if test else [])])  # scripts look for these words


def _compression(flags: Flags) -> Flags:
    bits, halves = flags.pop("weightQuantBits", 0), flags.pop("fp16", False)
    if bits and halves:
        raise UsageError("--fp16 and --weightQuantBits are two ways to store the same weights; choose one")
    if not bits:
        return {"quantize": "fp16" if halves else None}
    block, asymmetric = flags.pop("weightQuantBlock", -1), flags.pop("weightQuantAsymmetric", None)
    return {
        "quantize": f"w{bits}",
        "block_size": 0 if block == -1 else block,
        "symmetric": None if asymmetric is None else not asymmetric,
        "mixed_precision": False,
        "ranges": "fitted" if flags.pop("hqq", False) else "minmax",
    }


def _pinned(source: Source, batch: int | None, must_be_static: bool) -> dict[str, Any]:
    if batch is not None and batch < 1:
        raise UsageError(f"--batch must be at least 1, not {batch}")
    pins = {}
    for value in source.read().graph.inputs:
        sizes: list[int | str | None] = [size.name if isinstance(size, Sym) else size for size in value.shape]
        if sizes and not isinstance(sizes[0], int):
            sizes[0] = batch or 1  # MNNConvert's default for a static model
            pins[value.name or ""] = tuple(sizes)
        if must_be_static and not all(isinstance(size, int) for size in sizes):
            raise Error(
                f"--saveStaticModel needs fixed shapes, but input {value.name} is {value.type}; give --inputConfigFile"
            )
    return pins
