import json

import numpy as np

KERNELS = {"Sum": np.add, "Product": np.multiply, "Leaky": lambda x, slope=0.0: np.where(x < 0, x * slope, x)}


def load(request):
    net = json.loads((request.path / "net.json").read_bytes())

    def run(feeds):
        tensors = {name: np.float32(data) for name, data in net["constants"].items()} | dict(feeds)
        for op, inputs, (output,), attributes in net["nodes"]:
            tensors[output] = KERNELS[op](*(tensors[name] for name in inputs), **attributes)
        return {name: tensors[name] for name in request.outputs or net["outputs"]}

    return run
