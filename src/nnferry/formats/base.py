"""What a format says of itself. Shared code asks these records, and never compares a format's name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, cast

from nnferry.support.lazy import load_module
from nnferry.support.record import Record
from nnferry.support.staging import Destination

if TYPE_CHECKING:
    from nnferry.backend.quant_support import QuantSupport
    from nnferry.backend.target import Target
    from nnferry.formats.info import ModelInfo
    from nnferry.ir import Graph, Model
    from nnferry.options import HalfPrecision, ReadOptions, Release, WriteOptions

    class Reader(Protocol):
        def read(self, path: Path, options: ReadOptions) -> Model:
            """The model, with named inputs and outputs."""

        def operators(self) -> list[str]:
            """The source operators that can be read."""

    class Writer(Protocol):
        TARGET: Target[Any]
        QUANTIZATION: QuantSupport

        def lower(self, graph: Graph, options: WriteOptions) -> None:
            """Rewrite the graph into nodes that the runtime computes correctly, or refuse."""

        def write(self, model: Model, path: Path, options: WriteOptions) -> FileFacts:
            """Write a lowered model. Its companions go beside `path`."""


class FileFacts(Record):
    """What a writer tells of the file, from the operators that it wrote."""

    ops: int
    oldest_runtime: Release | None = None  # the first release that runs it right
    arena_bytes: int | None = None  # estimated, for a runtime that is given all its memory by the app
    operators_to_register: Sequence[str] = ()  # for a runtime that links only those that the app names
    batch_axes: Mapping[str, int] = MappingProxyType({})  # by input or output, for a runtime that keeps the batch apart


class Runtime(Record):
    """What verification runs the format's files on, and how far that can be trusted."""

    title: str
    module: str  # importable if the runtime is installed
    extra: str  # of nnferry, which installs it
    defines_format: bool = True  # False: a specification does, so the runtime can be wrong
    has_coarse_kernels: bool = False  # fast ones that round coarsely, which a request can turn off
    quantizes_activations: bool = False  # of its own accord, where they meet integer weights
    has_one_dynamic_scale: bool = False  # for all of a layer's input, where others have one for each row
    hides_state: bool = False  # a model's variables can be neither set nor read, but last from run to run
    loader: str = "runtime"  # the module of the format's package that drives it

    @property
    def is_installed(self) -> bool:
        import importlib.util

        return importlib.util.find_spec(self.module) is not None

    @property
    def install_command(self) -> str:
        return f'pip install "nnferry[{self.extra}]"'


class Profile(Record):
    """A kind of device for which a format's files take a narrower form."""

    runtime: Runtime
    quantize_modes: Sequence[str]
    has_half_precision: bool = True  # apps may run it so


class Marks(Record):
    """How a format's content is recognised. Any one mark is enough; `detect.py` tries them in this order."""

    folder_files: Sequence[str] = ()  # the source is a folder that holds one of these
    magic: bytes = b""  # a regular expression for the first bytes
    zip_members: Sequence[str] = ()  # the source is a zip archive that holds one of these
    structure: Callable[[memoryview], bool] | None = None  # for a format with no magic number
    protobuf_roots: Sequence[str] = ()  # see protobuf_roots.py


class Format(Record):
    """A light record. The modules of its package load on first use: reader, writer, runtime and info."""

    name: str
    package: str
    title: str
    suffixes: Sequence[str]  # in lower case. The first selects the format as a target
    runtime: Runtime
    marks: Marks = Marks()
    channels_last: bool = False  # its images usually are

    # As a source
    has_custom_operators: bool = False  # `nnferry.custom_operator` takes its name
    declares_input_types: bool = True
    holds_language: bool = False  # its models have a `Language`, and their data is text
    live_package: str | None = None  # the framework whose objects its module `live` exports to a file

    # As a target
    companions: Callable[[Path], Sequence[Path]] = lambda path: ()  # the files that may belong beside a model
    is_own_folder: Callable[[Path], bool] | None = None  # set if it writes a folder: may this one be replaced?
    profiles: Mapping[str, Profile] = MappingProxyType({})
    oldest_release: Release | None = None  # of its runtime, that can be asked for. Later ones share its first number
    half_precision: HalfPrecision | None = None  # None if its runtimes never compute so
    has_fixed_context: bool = False  # its cache has a length that the user may choose
    has_signatures: bool = False  # its module `signatures` joins several files into one
    has_c_array: bool = False  # firmware compiles its files in
    approximates_gelu: bool = False  # unless the user forbids approximations
    narrows_int64: bool = False  # to int32, at the interface too

    @property
    def suffix(self) -> str:
        return self.suffixes[0]

    @property
    def reader(self) -> Reader:
        return cast("Reader", self.load("reader"))

    @property
    def writer(self) -> Writer:
        return cast("Writer", self.load("writer"))

    def runtime_for(self, profile: str | None) -> Runtime:
        return self.profiles[profile].runtime if profile else self.runtime

    def half_precision_for(self, profile: str | None) -> HalfPrecision | None:
        return None if profile and not self.profiles[profile].has_half_precision else self.half_precision

    def destination(self, path: Path) -> Destination:
        return Destination(path, self.companions(path), self.is_own_folder)

    def read_info(self, path: Path, signature: str | None = None) -> ModelInfo:
        chosen = {"signature": signature} if self.has_signatures else {}
        return cast("ModelInfo", self.load("info").read_info(path, **chosen))

    def load(self, module: str) -> Any:
        return load_module(f"{self.package}.{module}")
