"""A folder for MNN's engine for language models."""

from contextlib import suppress
from pathlib import Path

from nnferry.formats.base import Format, Runtime
from nnferry.formats.mnn import HALF_PRECISION

FILES = {"config.json", "llm_config.json", "llm.mnn", "llm.mnn.weight", "tokenizer.mtok"}
MARK = '"producer": "nnferry"'


def _is_own_folder(folder: Path) -> bool:
    """Hidden files are a file manager's. Any other that we did not write would be lost."""
    with suppress(OSError):
        names = {entry.name for entry in folder.iterdir() if not (entry.name.startswith(".") and entry.is_file())}
        return names <= FILES and (not names or MARK.encode() in (folder / "llm_config.json").read_bytes())
    return False


FORMAT = Format(
    "mnnllm",
    __name__,
    title="MNN LLM",
    suffixes=(".mnnllm",),
    runtime=Runtime("MNN's LLM engine", module="MNN", extra="llm"),
    is_own_folder=_is_own_folder,
    half_precision=HALF_PRECISION,
)
