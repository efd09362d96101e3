"""Damage a model in ways that get past its parser: the file stays well-formed, but what it says changes.

The mutation test and scripts/fuzz.py share this. Nothing here imports a framework.
"""

import copy
import io
import json
import pickle
import pickletools
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module

import numpy as np
from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

import nnferry
from nnferry.formats import ENGINES, TARGETS, format_named
from nnferry.formats.tensorflow.reader import checkpoint
from nnferry.wire.flat_reader import read_root, to_tree
from nnferry.wire.flat_writer import TreeError, encode

INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, 4, 5, -2, -7, 64, 100_000, 2**31 - 1, -(2**31), 2**32 - 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1.0, 3.0, 1e-40, 1e9, 3e38, -3e38, float("inf"), float("-inf"), float("nan")]
# Fields that say what is computed. A change to a name or a link seldom gets far.
_MEANING = re.compile(
    r"(Parameter|Options|Param|Common)\.|\.(i|f|b|s|ints|\w*dims?(_value)?|size|shape|\w*type|\w+_(data|val|content))$|^as_(int|float|bool)"
)
PYTHON_VALUES = ["None", "True", "[]", "[0]", "[1, 2, 3]", "()", "0.5", "-1", "0", '"text"', "self"]


@dataclass(frozen=True)
class Sample:
    """A model's files by relative path. `source` is the one to convert, or "" for the folder."""

    files: dict
    source: str
    inputs: dict = field(default_factory=dict)

    def save(self, folder):
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)  # an earlier conversion may still map the old file
            (folder / name).write_bytes(content)
        return folder / self.source

    @property
    def targets(self):
        return [format.name for format in (*TARGETS, *ENGINES * ("config.json" in self.files))]

    def convert(self, folder, target, **options):
        source = self.save(folder / "source")
        return nnferry.convert(source, folder / f"out.{target}", inputs=self.inputs, **options)


def mutated(sample, rng):
    """A copy with one change in one of its files, or in the inputs that it is given."""
    if sample.inputs and rng.random() < 0.3:
        return replace(sample, inputs=_changed_inputs(sample.inputs, rng))
    names = sorted(sample.files)
    (name,) = rng.choices(names, [1 if name.endswith(".caffemodel") or ".data-" in name else 4 for name in names])
    return replace(sample, files=sample.files | {name: _changed_file(name, sample.files[name], rng)})


def _changed_inputs(inputs, rng):
    name = rng.choice(list(inputs))
    shape, dtype = list(inputs[name][0]), inputs[name][1]
    if rng.random() < 0.3:
        dtype = rng.choice(["float32", "float16", "float64", "int32", "int64", "uint8", "bool"])
    else:
        _change_list(shape, rng, lambda old: rng.choice([0, 1, 2, 3, 100_000, "N", "M"]))
    return inputs | {name: (tuple(shape), dtype)}


def _changed_file(name, content, rng):
    change = next((change for ending, change in _BY_ENDING.items() if name.endswith(ending)), None)
    for _ in range(8 if change and rng.random() < 0.9 else 0):
        # The file may be broken already, or the new value may not fit its field.
        with suppress(*_UNWRITABLE):
            if (changed := change(content, rng)) != content:
                return changed
    return changed_bytes(content, rng)


def changed_bytes(content, rng):
    start = rng.randrange(len(content) + 1)
    piece = content[rng.randrange(len(content) + 1) :][: rng.randrange(1, 12)]
    byte = bytes([rng.choice([0, 1, 2, 127, 128, 255, rng.randrange(256)])])
    new, length = rng.choice([(byte, 1)] * 6 + [(b"", len(piece)), (piece, 0), (piece, len(piece)), (b"", 1 << 40)])
    return content[:start] + new + content[start + length :]


def _changed_value(value, rng, others):
    """Another value of the same Python type. `others` are what the same field holds elsewhere."""
    if others and rng.random() < (0.8 if isinstance(value, str) else 0.3):
        return rng.choice(others)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice([value + 1, value - 1, rng.randrange(20), *rng.choices(INTEGERS, k=4)])
    if isinstance(value, float):
        return rng.choice(FLOATS)
    if isinstance(value, bytes):
        return _changed_tensor(value, rng)
    return rng.choice(["", value + ":1", "^" + value, value[:-1], value + "\0"])


def _changed_tensor(content, rng):
    """Raw data may hold shapes, axes or scales."""
    dtype, choices = rng.choice([("<i4", INTEGERS), ("<i8", INTEGERS), ("<f4", FLOATS)])
    new = np.array(rng.choice(choices)).astype(dtype).tobytes()
    if len(content) < len(new):
        return changed_bytes(content, rng)
    start = rng.randrange(len(content) // len(new)) * len(new)
    return content[:start] + new + content[start + len(new) :]


def _change_list(items, rng, new_item):
    place, choice = rng.randrange(len(items) + 1), rng.random()
    if not items or choice < 0.2:
        items.insert(place, new_item(items[place - 1] if items else None))
    elif choice < 0.35:
        del items[place - 1]
    elif choice < 0.42:
        del items[:]
    else:
        items[place - 1] = new_item(items[place - 1])


def _pick(sites, rng):
    """Choose a kind of field first, so that a rare attribute is changed as often as a tensor's name."""
    groups = {}
    for kind, site in sites:
        groups.setdefault(kind, []).append(site)
    (group,) = rng.choices(list(groups.values()), [5 if _MEANING.search(kind) else 1 for kind in groups])
    return rng.choice(group), group


# Protobuf

_INERT_FIELDS = re.compile(r"doc_string|producer|.*debug_info|.*filler|.*_signature|function_spec|stripped_op_list")
_OPERATOR_FIELDS = {
    ("NodeProto", "op_type"): "onnx",
    ("NodeDef", "op"): "tensorflow",
    ("LayerParameter", "type"): "caffe",
}


def _is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _message_sites(message, with_unset):
    stored = [field for field, _ in message.ListFields()]
    for field_ in message.DESCRIPTOR.fields if with_unset else stored:
        if _INERT_FIELDS.match(field_.name) or (field_.message_type and field_ not in stored):
            continue
        yield field_.full_name, (message, field_)
        if field_.message_type:
            value = getattr(message, field_.name)
            children = [value[key] for key in sorted(value)] if _is_map(field_) else value
            for child in children if hasattr(value, "__len__") else [value]:
                if hasattr(child, "ListFields"):
                    yield from _message_sites(child, with_unset)


def change_message(root, rng):
    sites = list(_message_sites(root, with_unset=rng.random() < 0.3))
    (message, field_), group = _pick(sites, rng) if rng.random() < 0.8 else (rng.choice(sites)[1], [])
    peers = [getattr(peer, field_.name) for peer, _ in group] or [getattr(message, field_.name)]
    value = getattr(message, field_.name)
    repeated = hasattr(value, "__len__") and not isinstance(value, str | bytes)

    def new_scalar(old):
        if field_.enum_type:
            return rng.choice(field_.enum_type.values).number
        if old is None:
            old = {FieldDescriptor.TYPE_STRING: "", FieldDescriptor.TYPE_BYTES: b""}.get(field_.type, 1)
        return _changed_value(old, rng, [item for peer in peers for item in peer[:9]] if repeated else peers)

    if format := _OPERATOR_FIELDS.get((message.DESCRIPTOR.name, field_.name)):
        peers = format_named(format).reader.operators()
    if _is_map(field_):
        key, donor = rng.choice(sorted(value)), rng.choice(peers)
        other = rng.choice(sorted(donor))
        if rng.random() < 0.4 or not hasattr(donor[other], "CopyFrom"):
            del value[key]
        else:
            value[rng.choice([key, other])].CopyFrom(copy.deepcopy(donor[other]))
    elif repeated:
        items = copy.deepcopy(list(value))
        _change_list(items, rng, (lambda old: rng.choice(rng.choice(peers))) if field_.message_type else new_scalar)
        items = copy.deepcopy(items)
        del value[:]
        value.extend(items)
    elif field_.message_type and rng.random() < 0.7:
        value.CopyFrom(copy.deepcopy(rng.choice(peers)))
    elif field_.message_type or rng.random() < 0.1:
        message.ClearField(field_.name)
    else:
        setattr(message, field_.name, new_scalar(value))
    return root


def _schema(format):
    return import_module(f"nnferry.formats.{format}.schema").SCHEMA


def _binary_proto(format, root):
    def change(content, rng):
        return change_message(_schema(format)[root].FromString(content), rng).SerializeToString(deterministic=True)

    return change


def _text_proto(format, root):
    def change(content, rng):
        if rng.random() < 0.15:
            return _changed_words(content, rng, ["{", "}", "[", "<", '"', "1e999", "-", "0x", "[a.b/c]", "\\"])
        message = text_format.Parse(content.decode(), _schema(format)[root]())
        return text_format.MessageToString(change_message(message, rng)).encode()

    return change


def _checkpoint_index(content, rng):
    """Change an entry or a block, and write the checksums afresh."""
    entries = dict(checkpoint._table(memoryview(content)))
    key = rng.choice(list(entries))
    entries[key] = _binary_proto("tensorflow", "BundleEntryProto" if key else "BundleHeaderProto")(entries[key], rng)

    def varints(*numbers):
        groups = ([number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7)] for number in numbers)
        return b"".join(bytes([*(part | 128 for part in group[:-1]), group[-1]]) for group in groups)

    def block(records):
        body = b"".join(varints(0, len(key), len(value)) + key + value for key, value in records.items())
        body += bytes(4) + (1).to_bytes(4, "little") + b"\0"
        body = changed_bytes(body, rng) if rng.random() < 0.2 else body
        return body + checkpoint._masked_crc32c(body).to_bytes(4, "little")

    data = block(entries)
    index = block({b"\xff": varints(0, max(len(data) - 5, 0))})
    return data + index + varints(0, 0, len(data), max(len(index) - 5, 0)).ljust(40, b"\0") + content[-8:]


# FlatBuffers


def _table_sites(schema, name, tree, with_unset):
    for key, field_ in schema.table(name).fields.items():
        if key in tree or (with_unset and field_.kind in ("scalar", "numbers")):
            yield field_.label, (tree, field_)
        if key in tree and field_.kind in ("table", "tables", "union"):
            child_name = tree[f"{key}_type"] if field_.kind == "union" else field_.type
            for child in tree[key] if field_.kind == "tables" else [tree[key]]:
                yield from _table_sites(schema, child_name, child, with_unset)


def _change_table(schema, root, rng):
    (tree, field_), group = _pick(list(_table_sites(schema, schema.root, root, rng.random() < 0.3)), rng)
    key = field_.name
    peers = [peer[key] for peer, _ in group if key in peer]

    def new_scalar(old):
        if field_.enum:
            return rng.choice(list(field_.enum.numbers))
        old = ("" if field_.type == "str" else 1) if old is None else old
        is_vector = field_.kind in ("numbers", "strings")
        return _changed_value(old, rng, [item for peer in peers for item in peer[:9]] if is_vector else peers)

    if field_.kind in ("table", "union") or rng.random() < 0.08:
        tree.pop(key, None)
    elif field_.kind == "tables":
        _change_list(tree[key], rng, lambda old: rng.choice(rng.choice(peers)))
    elif field_.kind == "numbers" and field_.type == "u8":
        tree[key] = _changed_tensor(bytes(tree.get(key, [])), rng)
    elif field_.kind in ("numbers", "strings"):
        _change_list(tree.setdefault(key, []), rng, new_scalar)
    else:
        tree[key] = new_scalar(tree.get(key, field_.default))


def _flatbuffer(format):
    def change(content, rng):
        schema = _schema(format)
        tree = to_tree(read_root(schema, content), lists=True)
        _change_table(schema, tree, rng)
        return encode(schema, tree).to_bytes()

    return change


# PyTorch's archives


def _json_sites(value, kind=""):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in ("metadata", "module_call_graph"):
            own = key if isinstance(key, str) else f"{kind}[]"
            yield own, (value, key)
            if isinstance(child, dict | list):
                yield from _json_sites(child, own)


def _changed_json(content, rng):
    root = json.loads(content)
    sites = list(_json_sites(root))
    (holder, key), group = _pick(sites, rng)
    value, choice = holder[key], rng.random()
    peers = [peer[place] for peer, place in group]
    if choice < 0.1:
        del holder[key]
    elif choice < 0.2:
        holder[key] = rng.choice([None, 1, 0.5, "text", [], {}, [[]], True])
    elif isinstance(value, list):
        _change_list(value, rng, lambda old: copy.deepcopy(rng.choice(rng.choice(peers) or [0])))
    elif isinstance(value, dict | None):
        holder[key] = copy.deepcopy(rng.choice(peers))
    else:
        holder[key] = copy.deepcopy(_changed_value(value, rng, peers))
    return json.dumps(root).encode()


def _changed_words(content, rng, odd_words=PYTHON_VALUES):
    """Replace a number, a name or a list, or drop or repeat a line."""
    text = content.decode()
    pattern = rng.choice([r"(?<![\w.])-?\d[\d.]*"] * 2 + [r"(?<![\w.])\w+(?=[,)])"] * 2 + [r"\w+", r"\[.*?\]", r".*\n"])
    matches = list(re.finditer(pattern, text))
    match, other = rng.choice(matches), rng.choice(matches)[0]
    if match[0].endswith("\n"):
        new = rng.choice(["", other, match[0] * 2])
    else:
        new = rng.choice([other, other, str(rng.choice(INTEGERS)), rng.choice(odd_words)])
    return (text[: match.start()] + new + text[match.end() :]).encode()


def _changed_pickle(content, rng):
    starts = [position for _, _, position in pickletools.genops(content)]
    steps = [content[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    value = pickle.dumps(rng.choice([*INTEGERS, None, 0.5, (), True]), 2)[2:-1]
    _change_list(steps, rng, lambda old: rng.choice([value, rng.choice(steps)]))
    return b"".join(steps)


def _archive(content, rng):
    """Change a member and pack the archive again, so that no checksum shields it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    is_description = [name.endswith((".py", ".pkl", ".json")) and len(members[name]) > 20 for name in members]
    weights = [len(data) if wanted else 8 for data, wanted in zip(members.values(), is_description, strict=True)]
    (name,) = rng.choices(list(members), weights)
    members[name] = _changed_file(name, members[name], rng)
    if rng.random() < 0.02:
        del members[name]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, rng.choice([zipfile.ZIP_STORED] * 9 + [zipfile.ZIP_DEFLATED]))
    return packed.getvalue()


def _safetensors(content, rng):
    end = 8 + int.from_bytes(content[:8], "little")
    if rng.random() < 0.3:
        return content[:end] + _changed_tensor(content[end:], rng)
    index = _changed_json(content[8:end], rng)
    return len(index).to_bytes(8, "little") + index + content[end:]


_UNWRITABLE = (
    *(nnferry.Error, TreeError, DecodeError, text_format.Error, zipfile.BadZipFile, zipfile.zlib.error),
    *(ValueError, TypeError, LookupError, OverflowError, EOFError, RuntimeError, AttributeError),
)
_BY_ENDING = {
    ".onnx": _binary_proto("onnx", "ModelProto"),
    "saved_model.pb": _binary_proto("tensorflow", "SavedModel"),
    ".pb": _binary_proto("tensorflow", "GraphDef"),
    ".pbtxt": _text_proto("tensorflow", "GraphDef"),
    ".index": _checkpoint_index,
    ".prototxt": _text_proto("caffe", "NetParameter"),
    ".caffemodel": _binary_proto("caffe", "NetWeights"),
    **{f".{format}": _flatbuffer(format) for format in ("tflite", "circle", "mnn")},
    (".pt", ".pt2"): _archive,
    ".json": _changed_json,
    ".safetensors": _safetensors,
    ".py": _changed_words,
    ".pkl": _changed_pickle,
}
