"""A Hugging Face checkpoint of a language model: a folder with a configuration, safetensors and a tokenizer."""

from nnferry.formats.base import Format, Marks, Runtime

# The reader says what to do about the pickled ones.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")

FORMAT = Format(
    "huggingface",
    __name__,
    title="Hugging Face",
    suffixes=(".safetensors",),
    runtime=Runtime("transformers", module="transformers", extra="transformers"),
    marks=Marks(folder_files=_WEIGHTS),
    holds_language=True,
)
