"""A tiny format, written as docs/architecture.md says: a folder whose net.json lists elementwise operators."""

from nnferry.formats.base import Format, Marks, Runtime

FORMAT = Format(
    "tinynet",
    __name__,
    title="TinyNet",
    suffixes=(".tinynet",),
    runtime=Runtime("TinyNet's runtime", module="numpy", extra="verify"),
    marks=Marks(folder_files=("net.json",)),
    has_custom_operators=True,
    is_own_folder=lambda path: (path / "net.json").is_file(),
)
