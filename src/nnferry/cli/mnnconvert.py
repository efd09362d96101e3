"""nnferry mnnconvert: MNNConvert's flags, so that a script changes one word."""

from __future__ import annotations

import argparse

from nnferry.cli.arguments import Commands, Formatter
from nnferry.errors import UsageError
from nnferry.formats import caffe, mnn, onnx, tensorflow, tflite, torch

# MNNConvert's word for each source. JSON is MNN's own text form.
FRAMEWORKS = {
    "ONNX": onnx.FORMAT,
    "TF": tensorflow.FORMAT,
    "TFLITE": tflite.FORMAT,
    "CAFFE": caffe.FORMAT,
    "TORCH": torch.FORMAT,
    "MNN": mnn.FORMAT,
    "JSON": mnn.FORMAT,
}

_EXAMPLES = """examples:
  nnferry mnnconvert -f ONNX --modelFile model.onnx --MNNModel model.mnn --bizCode app
  nnferry mnnconvert -f CAFFE --modelFile net.caffemodel --prototxt net.prototxt --MNNModel model.mnn --fp16
  nnferry mnnconvert -f MNN --modelFile model.mnn --JsonFile model.json

Any other flag of MNNConvert's is an error that says what to do instead."""

# Flags that we do not honour: the values that only ask for what we do anyway, and advice.
_UNHONORED: dict[str, tuple[tuple[str, ...], str]] = {
    "optimizePrefer": (("0",), "there is one set of optimisations; --fp16 and --weightQuantBits make a file smaller"),
    "convertMatmulToConv": (("1",), "a product with constant weights always becomes a convolution"),
    "weightQuantScaleBit": (("32",), "the width of scales cannot be chosen"),
    "alignDenormalizedValue": (("0",), "weights are kept as they are, however small"),
    "forTraining": (("0", "false"), "models are converted for inference only"),
    "benchmarkModel": ((), "a model always keeps its weights"),
    "compressionParamsFile": ((), "use nnferry convert --quantize int8 --calibration PATH"),
    "detectSparseSpeedUp": ((), "weights are never stored sparse"),
    "splitBlockQuant": ((), "blocks stay within one convolution"),
    "customOpLibs": ((), "define the operator in a plugin instead"),
    "allowCustomOp": (("0", "false"), "define the operator in a plugin instead"),
    "authCode": ((), "a file carries no authentication code"),
    "testconfig": ((), "--testdir always runs on the CPU at high precision"),
    "groupConvNative": ((), "a grouped convolution stays whole wherever the runtime computes it correctly"),
    "useOriginRNNImpl": ((), "recurrent layers use the fused operators wherever those compute them correctly"),
    "rknn": ((), "no RKNN side file can be made"),
    "debug": ((), "use nnferry inspect"),
    "dumpPass": ((), "use nnferry inspect"),
} | {
    f"transformerFuse{part}": (("0", "false"), "MNN's fused transformer operators are not written")
    for part in ("", "C4", "QkvProj", "GateUpProj", "LnProj")
}


def register(commands: Commands) -> None:
    summary = "convert with MNNConvert's flags"
    parser = commands.add_parser(
        "mnnconvert",
        help=summary,
        description="Convert with MNNConvert's flags.",
        usage="%(prog)s -f FRAMEWORK --modelFile FILE --MNNModel OUT.mnn [options]",
        epilog=_EXAMPLES,
        formatter_class=Formatter,
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    add = parser.add_argument

    def switch(flag: str, text: str) -> None:
        add(flag, nargs="?", const=True, type=_truth, metavar="BOOL", help=text)

    add("-v", "--version", action="store_true", help="show the version of MNN that files are written for")
    add("-f", "--framework", choices=FRAMEWORKS, metavar="FRAMEWORK", help=", ".join(FRAMEWORKS))
    add("--modelFile", metavar="FILE", help="the source model")
    add("--prototxt", metavar="FILE", help="the network, when --modelFile is a .caffemodel")
    add("--MNNModel", metavar="OUT.mnn", help="the file to write")
    add("--bizCode", metavar="TEXT", help="a label to store in the file")
    add("--targetVersion", metavar="X.Y", help="write only what this release of MNN runs right, from 3.0")
    add("--batch", type=int, metavar="N", help="pin each input's first size, where it is dynamic")
    switch("--keepInputFormat", "keep the inputs' layout; this cannot be switched off")
    add("--optimizeLevel", type=int, choices=(0, 1, 2), help="1 and 2 optimise alike; 0 copies an MNN model")
    switch("--saveStaticModel", "require fixed shapes, and fold all that depends on them")
    add("--inputConfigFile", metavar="FILE", help="input_names and input_dims to pin")
    switch("--saveExternalData", "store the weights in OUT.mnn.weight")
    add("--useGeluApproximation", type=int, choices=(0, 1), help="0 keeps the exact GELU")
    switch("--fp16", "store weights in half precision")
    add("--weightQuantBits", type=int, choices=(0, *range(2, 9)), metavar="BITS", help="store weights in 2 to 8 bits")
    add("--weightQuantBlock", type=int, metavar="N", help="input channels for each scale; -1, the default, is all")
    switch("--hqq", "fit each scale and offset to its weights, for less error")
    switch("--weightQuantAsymmetric", "give each scale an offset")
    add("--testdir", metavar="FOLDER", help="check the result against input.json and the .txt files there")
    add("--thredhold", type=float, metavar="E", help="the largest relative error that --testdir accepts (0.01)")
    add("--JsonFile", metavar="OUT.json", help="write an MNN model as JSON; -f JSON reads it back")
    switch("--info", "describe an MNN model's inputs and outputs")
    switch("--OP", "list the framework's operators that can be read")
    for name in _UNHONORED:
        add(f"--{name}", nargs="?", const="true", help=argparse.SUPPRESS)


def _truth(text: str) -> bool:
    if text.lower() not in ("1", "0", "true", "false", "t", "f"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("1", "true", "t")


def run(arguments: argparse.Namespace) -> int:
    from nnferry.cli.mnnconvert_tasks import perform

    given = {name: value for name, value in vars(arguments).items() if value is not None and name != "run"}
    refused = [
        f"--{name} is not honoured: {advice}"
        for name, (harmless, advice) in _UNHONORED.items()
        if name in given and given.pop(name).lower() not in harmless
    ]
    if given.pop("keepInputFormat", True) is False:
        refused.append("--keepInputFormat=false is not honoured: inputs keep the source's layout, and are never NC4HW4")
    if refused:
        raise UsageError("\n".join(refused))
    perform(given, FRAMEWORKS)
    return 0
