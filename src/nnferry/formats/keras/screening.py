"""Refuse a Keras file that could make Keras run code or read other files. Its own safe mode has had gaps."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.wire.json_text import LARGEST_JSON, parse_json

_ADVICE = 'If you trust it, load it yourself, call model.export("saved_model"), and convert that folder'
_WITH_CODE = {"Lambda", "__lambda__", "TFOpLambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_OWN_MODULE = re.compile(
    r"builtins|keras|keras(\.src)?\.(layers|models|engine|ops|backend|legacy\.layers|activations|initializers|"
    r"regularizers|constraints|dtype_policies|mixed_precision|quantizers|applications)(\.\w+)*"
)
_WEIGHTS, _CONFIG = "model.weights.h5", "config.json"


def screen(path: Path) -> str:
    """Gives the extension by which Keras knows its kind."""
    try:
        if path.is_dir():
            _check_weights(path / _WEIGHTS)
            config, suffix = (path / _CONFIG).read_bytes(), ""
        elif zipfile.is_zipfile(path):
            config, suffix = _from_archive(path), ".keras"
        else:
            config, suffix = _check_weights(path), ".h5"
    except (OSError, KeyError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidModelError(f"it is damaged or truncated: {error}") from None
    if not config:
        raise UnsupportedError("it holds weights but no model. Load them into the model, and save that with model.save")
    content = parse_json(memoryview(config), "its configuration")
    content.pop("compile_config", None)  # Keras is told to leave it
    for item in _objects(content):
        _check_object(item)
    return suffix


def _from_archive(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith(".npz") for name in archive.namelist()):
            raise UnsupportedError(f"its weights are in an .npz file, which may hold pickles. {_ADVICE}")
        for name in archive.namelist():
            if name.endswith(".h5"):
                _check_weights(io.BufferedReader(archive.open(name)))  # type: ignore[type-var]
        with archive.open(_CONFIG) as file:
            return file.read(LARGEST_JSON + 1)


def _check_weights(file: Path | BinaryIO) -> bytes:
    """Gives the configuration, if the file holds one."""
    import h5py

    def check(name: str, link: object) -> None:
        item = root[name] if isinstance(link, h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            outside.append(name)

    outside: list[str] = []
    with h5py.File(file, "r") as root:
        root.visititems_links(check)
        config = root.attrs.get("model_config", b"")
    if outside:
        raise UnsupportedError(f"its weights {outside[0]:.80} lie in another file. {_ADVICE}")
    return config.encode() if isinstance(config, str) else bytes(config)


def _objects(content: Any) -> Iterator[dict[str, Any]]:
    pending = [content]
    while pending:
        if isinstance(item := pending.pop(), dict):
            yield item
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()


def _check_object(item: dict[str, Any]) -> None:
    name, module = str(item.get("class_name")), item.get("module")
    if name in _WITH_CODE:
        raise UnsupportedError(f"it holds serialised code, in a {name} layer. {_ADVICE}")
    if "class_name" in item and module is not None and not _OWN_MODULE.fullmatch(str(module)):
        raise UnsupportedError(f"it would import {module!s:.80} for its {name:.80}. {_ADVICE}")
