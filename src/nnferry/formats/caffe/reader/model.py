"""Find a Caffe model's two files: the prototxt that describes it and the caffemodel with its weights."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import Error, UsageError
from nnferry.formats.caffe.schema import SCHEMA
from nnferry.formats.protobuf_roots import text_root
from nnferry.support.record import Record
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import Document
from nnferry.wire.proto_text import parse_text


class Files(Record):
    prototxt: Path
    caffemodel: Path | None

    @classmethod
    def find(cls, source: Path, weights: Path | None) -> Files:
        """The source may be either file. The other is the one given, or else the one beside it."""
        if text_root(map_file(source)) or source.suffix.lower() == ".prototxt":
            same_name = [path for path in _beside(source, ".caffemodel") if path.stem == source.stem]
            return cls(source, weights or next(iter(same_name), None))
        if weights is not None:
            raise UsageError(f"{source} holds weights itself; give the .prototxt as the source")
        candidates = _beside(source, ".prototxt")
        for stem in (source.stem, f"{source.stem}_deploy", "deploy", None):
            found = [path for path in candidates if stem in (path.stem, None)]
            if len(found) == 1:
                return cls(found[0], source)
        raise Error(
            f"{source} holds only weights, and {'several prototxts lie' if candidates else 'no prototxt lies'} beside "
            f"it; name the one to use, as in: nnferry convert deploy.prototxt --weights {source}"
        )

    def description(self) -> Document:
        return parse_text(SCHEMA, "NetParameter", map_file(self.prototxt), str(self.prototxt), keep_unknown=True)


def _beside(path: Path, suffix: str) -> list[Path]:
    return sorted(other for other in path.parent.iterdir() if other.suffix.lower() == suffix)
