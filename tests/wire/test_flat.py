import contextlib
import io
import random
import struct

import flatbuffers
import numpy as np
import pytest

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.wire.flat_reader import (
    has,
    has_identifier,
    present_fields,
    read_root,
    require_known,
    to_tree,
    type_name,
    unknown_slots,
)
from nnferry.wire.flat_schema import Schema, UnknownEnum
from nnferry.wire.flat_writer import TreeError, encode

TABLES = {
    "Shelf": """str name; f32 width depth=0.1; Item item; Book[] spares; bool open=true; i64 serial; u16 row;
        str[] labels; i32[] ints; i64[] longs; f32[] floats; bool[] flags; Colour[] colours; Shelf next;
        Shelf[] below""",
    "Book": "Colour cover=BLUE; -; u8[]@16 scan; str! title",
    "Lamp": "",
}


def make_schema(colours="i8 RED GREEN BLUE=8 BLACK", items="Book Lamp", **tables):
    return Schema(
        root="Shelf", identifier=b"SHLF", enums={"Colour": colours}, unions={"Item": items}, tables=TABLES | tables
    )


SCHEMA = make_schema()
TREE = {
    "name": "étagère",
    "width": 1.5,
    "item_type": "Book",
    "item": {"cover": "BLACK", "scan": [1, 2, 3], "title": ""},
    "spares": [{"title": "four"}, {"cover": "BLUE", "scan": [], "title": "b"}],
    "open": False,
    "serial": -(2**40),
    "row": 65535,
    "labels": ["a", "", "ccc"],
    "ints": [-1, 2],
    "longs": [2**62],
    "floats": [0.5, float("inf")],
    "flags": [True, False, True],
    "colours": ["RED", "BLACK"],
    "next": {"serial": 1, "item_type": "Lamp", "item": {}, "next": {}},
}


class Zeros:
    def __init__(self, nbytes, written=None):
        self.nbytes = nbytes
        self.written = nbytes if written is None else written
        self.calls = 0

    def write_to(self, file):
        self.calls += 1
        file.write(bytes(self.written))


def through(tree, schema=SCHEMA):
    return read_root(SCHEMA, encode(schema, tree).to_bytes())


def test_round_trip():
    encoded = encode(SCHEMA, TREE)
    data = encoded.to_bytes()
    assert len(data) == encoded.nbytes
    assert has_identifier(SCHEMA, data)
    assert to_tree(read_root(SCHEMA, data), lists=True) == TREE
    assert encode(SCHEMA, to_tree(read_root(SCHEMA, data))).to_bytes() == data


def test_bytes_do_not_depend_on_key_order_or_union_spelling():
    expected = encode(SCHEMA, TREE).to_bytes()
    assert encode(SCHEMA, dict(reversed(TREE.items()))).to_bytes() == expected
    assert encode(SCHEMA, TREE | {"item_type": None, "item": ("Book", TREE["item"])}).to_bytes() == expected


def test_absent_differs_from_default_and_empty():
    shelf = through({"width": 0.0, "ints": [], "name": None})
    assert present_fields(shelf) == ["width", "ints"]
    assert has(shelf, "width") and not has(shelf, "depth")
    assert (shelf.depth, shelf.open, shelf.serial) == (float(np.float32(0.1)), True, 0)
    assert (shelf.name, shelf.longs, shelf.spares, shelf.item, shelf.item_type) == (None, None, None, None, "NONE")
    assert shelf.ints.shape == (0,)
    with pytest.raises(AttributeError, match="Shelf has no field 'nope'"):
        _ = shelf.nope


def test_table_vectors_are_sequences():
    spares = through(TREE).spares
    assert (len(spares), spares[-1].title, spares[0].cover, type_name(spares[0])) == (2, "b", "BLUE", "Book")
    assert [book.title for book in spares[:1]] == ["four"]


def test_reads_what_the_stock_builder_writes():
    builder = flatbuffers.Builder()
    name, ints = builder.CreateString("stock"), builder.CreateNumpyVector(np.array([4, 5], np.int32))
    builder.StartObject(11)
    builder.PrependUOffsetTRelativeSlot(0, name, 0)
    builder.PrependInt64Slot(7, 2**33, 0)
    builder.PrependUOffsetTRelativeSlot(10, ints, 0)
    builder.Finish(builder.EndObject())
    tree = to_tree(read_root(SCHEMA, bytes(builder.Output())), lists=True)
    assert tree == {"name": "stock", "serial": 2**33, "ints": [4, 5]}


def test_what_a_newer_schema_adds_is_recognized():
    newer = make_schema("i8 RED PINK=77", "Book Lamp Vase", Lamp="i32 watts lumens", Vase="", Book="Colour cover")
    lamp = through({"item": ("Lamp", {"lumens": 0})}, newer).item
    assert unknown_slots(lamp) == [1]
    for check in (require_known, to_tree):
        with pytest.raises(UnsupportedError, match="Lamp sets field number 1"):
            check(lamp)

    shelf = through({"item": ("Vase", {}), "colours": ["PINK"]}, newer)
    assert isinstance(shelf.colours[0], UnknownEnum) and shelf.colours[0].number == 77
    assert through({"colours": shelf.colours}).colours == ["Colour(77)"]
    with pytest.raises(UnsupportedError, match=r"Item\(3\)"):
        _ = shelf.item


@pytest.mark.parametrize("size", [1, 5, 1023, 1024, 4099])
@pytest.mark.parametrize("name", ["", "four", "eight..."])
def test_vectors_are_aligned_views(size, name):
    scan, longs = np.arange(size).astype(np.uint8), np.arange(size)
    data = encode(SCHEMA, {"name": name, "longs": longs, "item": ("Book", {"title": name, "scan": scan})}).to_bytes()
    shelf, start = read_root(SCHEMA, data), np.frombuffer(data, np.uint8).ctypes.data
    for read, written, alignment in ((shelf.item.scan, scan, 16), (shelf.longs, longs, 8)):
        np.testing.assert_array_equal(read, written)
        assert 0 < read.ctypes.data - start < len(data) and (read.ctypes.data - start) % alignment == 0


@pytest.mark.parametrize("size", [6, 6000])
def test_arrays_are_flattened_and_converted(size):
    matrix = np.arange(size).reshape(2, -1).T
    shelf = through({"ints": matrix, "floats": matrix.astype(">f8"), "longs": matrix.tobytes()})
    for vector in (shelf.ints, shelf.floats, shelf.longs):
        np.testing.assert_array_equal(vector, matrix.ravel())


def test_payloads_are_produced_only_while_writing():
    payload = Zeros(40)
    encoded = encode(SCHEMA, {"floats": payload}, alignment=64)
    assert (payload.calls, encoded.nbytes) == (0, 64 + 40)
    assert read_root(SCHEMA, encoded.to_bytes()).floats.tolist() == [0] * 10
    with pytest.raises(TreeError, match="announced"):
        encode(SCHEMA, {"floats": Zeros(40, written=36)}).to_bytes()


def test_two_gibibytes_are_refused_before_anything_is_written():
    encoded, file = encode(SCHEMA, {"floats": Zeros(2**32), "ints": Zeros(4)}), io.BytesIO()
    assert encoded.nbytes > 2**32 and not encoded.fits
    with pytest.raises(UnsupportedError, match="2 GiB"):
        encoded.write_to(file)
    assert file.tell() == 0


def test_size_does_not_depend_on_scalar_values():
    assert encode(SCHEMA, {"serial": 0}).nbytes == encode(SCHEMA, {"serial": 2**60}).nbytes


def test_vtables_are_shared():
    one, many = (encode(SCHEMA, {"below": [{"width": 1.0}] * count}).nbytes for count in (1, 101))
    assert many - one == 100 * (4 + 4 + 4)  # an entry, the link to the vtable, and the field


@pytest.mark.parametrize(
    "tree",
    [
        {"nope": 1},
        {"row": 1.5},
        {"name": 3},
        {"ints": [0.5]},
        {"ints": np.array([0.5])},
        {"ints": b"abc"},
        {"ints": 3},
        {"labels": "abc"},
        {"colours": ["PINK"]},
        {"item": {}},
        {"item": ("Shelf", {})},
        {"item": ("NONE", {})},
        {"spares": [{}]},
        {"next": []},
    ],
)
def test_a_tree_must_match_the_schema(tree):
    with pytest.raises(TreeError):
        encode(SCHEMA, tree)


@pytest.mark.parametrize(
    "tree",
    [{"row": -1}, {"width": 1e300}, {"ints": [2**31]}, {"ints": np.array([0, -(2**40)])}, {"floats": np.array([1e99])}],
)
def test_numbers_never_wrap(tree):
    with pytest.raises(UnsupportedError, match="out of range"):
        encode(SCHEMA, tree)


def chain(length, fan_out):
    """Shelves whose `below` lists the next shelf `fan_out` times."""
    builder, shelf = flatbuffers.Builder(), None
    for _ in range(length):
        entries = [shelf] * fan_out if shelf else []
        builder.StartVector(4, len(entries), 4)
        for entry in entries:
            builder.PrependUOffsetTRelative(entry)
        below = builder.EndVector()
        builder.StartObject(17)
        builder.PrependUOffsetTRelativeSlot(16, below, 0)
        shelf = builder.EndObject()
    builder.Finish(shelf)
    return read_root(SCHEMA, bytes(builder.Output()))


def test_trees_are_limited_in_depth_and_count():
    deepest = to_tree(chain(64, 1))
    assert encode(SCHEMA, deepest).fits
    with pytest.raises(UnsupportedError, match="nested"):
        encode(SCHEMA, {"next": deepest})
    with pytest.raises(InvalidModelError, match="nested"):
        to_tree(chain(2000, 1))
    with pytest.raises(InvalidModelError, match="too many tables"):
        to_tree(chain(40, 4))


def test_a_shared_string_cannot_exhaust_memory():
    builder = flatbuffers.Builder()
    text = builder.CreateString("x" * 2**20)
    builder.StartVector(4, 10_000, 4)
    for _ in range(10_000):
        builder.PrependUOffsetTRelative(text)
    labels = builder.EndVector()
    builder.StartObject(10)
    builder.PrependUOffsetTRelativeSlot(9, labels, 0)
    builder.Finish(builder.EndObject())
    with pytest.raises(InvalidModelError, match="repeats"):
        _ = read_root(SCHEMA, bytes(builder.Output())).labels


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"four", b"f\xff\xfer", "UTF-8"),
        (b"four\0", b"four!", "terminated"),
        (b"\4\0\0\0f", b"\xff" * 4 + b"f", "past"),
    ],
)
def test_damaged_strings(old, new, message):
    with pytest.raises(InvalidModelError, match=message):
        to_tree(read_root(SCHEMA, encode(SCHEMA, TREE).to_bytes().replace(old, new)))


def test_every_truncation_is_refused():
    data = encode(SCHEMA, TREE).to_bytes()
    for length in range(len(data)):
        with pytest.raises(InvalidModelError):
            to_tree(read_root(SCHEMA, data[:length]))


def test_mutations_only_raise_refusals():
    original, generator, survivors = encode(SCHEMA, TREE).to_bytes(), random.Random(0), 0
    extremes = [struct.pack("<I", value) for value in (0, 1, 2**31 - 1, 2**31, 2**32 - 4, len(original) - 4)]
    for _ in range(3000):
        data = bytearray(original)
        for _ in range(generator.randint(1, 3)):
            patch = generator.choice([generator.randbytes(1), generator.choice(extremes)])
            at = generator.randrange(0, len(data) - 3, len(patch))
            data[at : at + len(patch)] = patch
        with contextlib.suppress(InvalidModelError, UnsupportedError):
            to_tree(read_root(SCHEMA, bytes(data)), lists=True)
            survivors += 1
    assert 0 < survivors < 1500
