import codecs
import io
import random
import struct
import tracemalloc

import numpy as np
import pytest

from nnferry.errors import InvalidModelError
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import parse_binary, unknown_fields
from nnferry.wire.proto_scan import field_header
from nnferry.wire.proto_schema import Schema, enum_name
from nnferry.wire.proto_text import parse_text
from nnferry.wire.proto_write import Payloads

SCHEMA = Schema(
    "test",
    """
Kind = DENSE 0, SPARSE 1
Corner = DENSE 1, ROUND 2  # a value's name may recur
Blob: 1 name string, 2 raw bytes bulk, 3 floats float[] packed bulk, 4 doubles double[] packed bulk,
    5 kind Kind =SPARSE, 6 corner Corner, 7 scale float =0.5
Tree: 1 name string, 2 blobs Blob[], 3 child Tree, 4 named {string:Blob}, 5 number int64 @choice,
    6 blob Blob @choice, 7 labels {string:string}
""",
)
Blob, Tree = SCHEMA["Blob"], SCHEMA["Tree"]


def field(number, body):
    return field_header(number, len(body)) + body


def parse(data, name="Tree"):
    return parse_binary(SCHEMA, name, data, "file")


def text(data, **options):
    return parse_text(SCHEMA, "Tree", data, "file", **options)


def test_defaults_presence_enums_and_oneofs():
    blob = Blob()
    assert (blob.scale, blob.HasField("scale"), enum_name(blob, "kind")) == (0.5, False, "SPARSE")
    assert SCHEMA.enum("Corner") == {"DENSE": 1, "ROUND": 2}
    assert Tree(number=0).WhichOneof("choice") == "number"
    unlisted = parse(b"\x28\x09\x30\x09", "Blob").root
    assert (enum_name(unlisted, "kind"), unknown_fields(unlisted)) == ("9", ["field 6"])


def test_a_mistake_in_a_table_is_not_ignored():
    with pytest.raises(ValueError, match=r"A\.x"):
        Schema("bad", "A: 1 x int32[] bulk")


@pytest.mark.parametrize("count", [0, 3, 511, 512, 5000])
def test_bulk_fields_read_alike_at_every_size_and_depth(count):
    values = np.arange(count, dtype=np.float32)
    blob = Blob(name="w", raw=values.tobytes(), floats=values, doubles=values)
    data = Tree(blobs=[blob], child=Tree(named={"k": blob}, blob=blob), name="after").SerializeToString()
    document = parse(data)
    for found in (document.root.blobs[0], document.root.child.named["k"], document.root.child.blob):
        assert found.HasField("raw")
        for name, dtype in (("raw", np.float32), ("floats", np.float32), ("doubles", np.float64)):
            array = document.bulk(found, name)
            np.testing.assert_array_equal(array.view(dtype), values)
            assert np.shares_memory(array, np.frombuffer(data, np.uint8)) == (array.nbytes >= 2048)


@pytest.mark.parametrize("unpacked", [2, 1000])
def test_packed_and_unpacked_runs_join_in_order(unpacked):
    run = np.arange(1000, dtype=np.float32)
    singles = b"".join(b"\x1d" + struct.pack("<f", -index) for index in range(unpacked))
    document = parse(field(3, run.tobytes()) + singles + field(3, (run + 1).tobytes()), "Blob")
    expected = np.concatenate([run, -np.arange(unpacked), run + 1])
    np.testing.assert_array_equal(document.bulk(document.root, "floats"), expected)


@pytest.mark.parametrize(("first", "last"), [(b"a" * 5000, b""), (b"a", b"b" * 5000), (b"a" * 5000, b"b" * 5000)])
def test_the_last_of_two_bytes_values_wins(first, last):
    document = parse(field(6, field(2, first)) + field(6, field(2, last)))
    assert document.bulk(document.root.blob, "raw").tobytes() == last


def test_a_reference_copied_into_a_file_is_plain_data():
    reference = parse(field(2, bytes(5000)), "Blob").root.raw
    document = parse(field(2, reference) + field(3, bytes(5000)), "Blob")
    assert document.bulk(document.root, "raw").tobytes() == reference


def test_parsing_a_mapped_file_copies_no_weights(tmp_path):
    path = tmp_path / "large"
    path.write_bytes(field(2, field(2, bytes(1 << 20))) * 20)
    tracemalloc.start()
    document = parse(map_file(path))
    total = sum(document.bulk(blob, "raw").size for blob in document.root.blobs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 20 << 20
    assert peak < 1 << 19


def nested(depth, body):
    for _ in range(depth):
        body = field(3, body)
    return body


@pytest.mark.parametrize(
    "data",
    [
        field(1, b"\xff"),
        field(2, field(2, bytes(5000)))[:-1],
        field(2, field(3, bytes(5001))),
        field(2, field(3, bytes(5))),
        bytes(5000),
        b"\x80" * 5000,
        nested(200, b""),
        nested(2000, field(1, bytes(5000))),
    ],
    ids=["utf-8", "cut", "ragged large", "ragged small", "zeros", "endless number", "deep small", "deep large"],
)
def test_damage_is_refused(data):
    with pytest.raises(InvalidModelError, match="file is damaged"):
        parse(data)


def test_changed_bytes_read_as_the_library_reads_them_or_are_refused():
    rng = random.Random(0)
    blob = Blob(name="w", raw=b"r" * 2100, floats=[1.0] * 600)
    good = Tree(name="t", blobs=[blob], child=Tree(blob=blob)).SerializeToString()
    structure = [index for index, byte in enumerate(good) if byte not in b"r\x00\x80\x3f"]
    accepted = 0
    for _ in range(1000):
        data = bytearray(good)
        data[rng.choice(structure)] = rng.randrange(256)
        try:
            document = parse(bytes(data))
        except InvalidModelError:
            continue
        accepted += 1
        expected = Tree.FromString(bytes(data))
        pairs = zip(
            [*document.root.blobs, document.root.child.blob], [*expected.blobs, expected.child.blob], strict=True
        )
        for ours, theirs in pairs:
            assert document.bulk(ours, "raw").tobytes() == theirs.raw
            np.testing.assert_array_equal(document.bulk(ours, "floats"), np.array(theirs.floats, np.float32))
    assert 0 < accepted < 1000


def test_unknown_fields_are_listed_with_their_place():
    odd = field(20, b"x") + field(2, bytes(5000))
    data = b"\x08\x01" + field(2, b"") + field(2, odd) + field(3, field(4, field(1, b"k") + field(2, odd)))
    root = parse(data + Tree(labels={"a": "b"}).SerializeToString()).root
    assert unknown_fields(root) == ["field 1", "blobs[1].field 20", "child.named['k'].field 20"]
    assert unknown_fields(root, recursive=False) == ["field 1"]
    assert unknown_fields(root.blobs[0]) == []


CLEAN = '# note\nname: "é"\nblobs {\n  floats: [1, 2.5]\n  raw: "\\001\\377"\n}\n'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + CLEAN.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").replace(" ", "\t").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode().replace(b"\\377", b"\xff"),
        CLEAN.encode().replace(b"note", "卷积层".encode("gbk") + b"\x85\xe9"),
    ],
)
def test_untidy_text_reads_like_clean_text(data):
    document = text(memoryview(data))
    assert document.root == Tree(name="é", blobs=[Blob(floats=[1, 2.5], raw=b"\x01\xff")])
    assert document.bulk(document.root.blobs[0], "floats").tolist() == [1, 2.5]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'name: "a"\r\n\r\nnumber: x\r\n', "line 3: Couldn't parse integer"),
        (b"blobs {\n  colour: 1\n}", 'line 2: .*no field named "colour"'),
        (b"blobs {\n  kind: ODD\n}", "line 2: .*ODD"),
        (b'blobs {\n  name: "a"', 'line 2: Expected "}"'),
        (b'\nname: "\xff"', "line 2: the text is not UTF-8"),
        (b'\nname: "\\377"', "line 2: the text is not UTF-8"),
        (b"child {" * 2000, "line 1: it nests more than"),
        (codecs.BOM_UTF16_LE + b"n", "not valid UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_errors_give_their_line(data, message):
    with pytest.raises(InvalidModelError, match=message):
        text(data)


def test_unknown_text_fields_can_be_kept_for_the_reader():
    data = b'blobs {}\nblobs {\n fork { a: [1, 2] b { c: "}" } }\n flag: ON\n name: "x"\n}\n'
    data += b"[type.googleapis.com/b.C] { d: 1 }"
    root = text(data, keep_unknown=True).root
    assert root.blobs[1].name == "x"
    assert unknown_fields(root) == ["extension (line 7)", "blobs[1].fork (line 3)", "blobs[1].flag (line 4)"]


@pytest.mark.filterwarnings("ignore:invalid .*escape")
@pytest.mark.parametrize("keep_unknown", [False, True])
def test_changed_text_parses_or_is_refused(keep_unknown):
    rng = random.Random(0)
    good = CLEAN.encode() + b'named { key: "k" value { kind: DENSE corner: 2 scale: 1e3 } } number: 5'
    refused = 0
    for _ in range(1000):
        data = bytearray(good)
        for _ in range(2):
            data[rng.randrange(len(data))] = rng.choice(b'{}[]<>:,"\\#-9ux \n\0\xff')
        try:
            text(bytes(data), keep_unknown=keep_unknown)
        except InvalidModelError as error:
            assert str(error).encode().startswith(b"file, line ")
            refused += 1
    assert 0 < refused < 1000


class Counted:
    def __init__(self, content):
        self.content, self.nbytes, self.writes = content, len(content), 0

    def write_to(self, file):
        self.writes += 1
        file.write(self.content)


def test_streaming_gives_the_bytes_of_ordinary_serialization():
    def build(raw):
        blobs = [Blob(name=str(index), raw=raw(index), scale=2) for index in range(5)]
        inner = Tree(child=Tree(blob=blobs[2]), named={"b": blobs[3], "a": blobs[4]})
        return Tree(name="t", blobs=[blobs[0], Blob(raw=b"inline"), blobs[1]], child=inner, number=7)

    contents = [Counted(random.Random(size).randbytes(size)) for size in (0, 127, 128, 20000, 24)]
    payloads = Payloads()
    encoded = payloads.serialize(build(lambda index: payloads.placeholder(contents[index])))
    expected = build(lambda index: contents[index].content).SerializeToString(deterministic=True)
    assert encoded.nbytes == len(expected)
    assert [content.writes for content in contents] == [0] * 5
    file = io.BytesIO()
    encoded.write_to(file)
    assert file.getvalue() == expected
    assert [content.writes for content in contents] == [1] * 5
