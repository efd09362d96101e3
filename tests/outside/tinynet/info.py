import json

from nnferry.formats.info import ModelInfo, slot


def read_info(path):
    net = json.loads((path / "net.json").read_bytes())
    inputs = {name: slot("float32", shape) for name, shape in net["inputs"].items()}
    return ModelInfo(inputs, net["outputs"], len(net["nodes"]), compression=None)
