"""PyTorch: torch.export programs and TorchScript, read without PyTorch and without executing anything in them."""

from nnferry.formats.base import Format, Marks, Runtime

# The pickled magic number of an old checkpoint. The reader says how to export it.
_TORCH_SAVE = rb"(?s)\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

FORMAT = Format(
    "torch",
    __name__,
    title="PyTorch",
    suffixes=(".pt", ".pt2", ".pth", ".ptl", ".jit", ".torchscript"),
    runtime=Runtime("PyTorch", module="torch", extra="torch"),
    marks=Marks(magic=_TORCH_SAVE, zip_members=("data.pkl", "archive_format", "serialized_exported_program.json")),
    has_custom_operators=True,
    declares_input_types=False,
    live_package="torch",
)
