"""Tiny checkpoints as transformers saves them, with tokenizers that are trained on the spot."""

import functools
import json

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from nnferry.formats import target_format
from nnferry.formats.runtime import Request
from nnferry.options import ReadOptions
from nnferry.samples.text import PASSAGE, encoder
from nnferry.source import Source
from nnferry.support.lazy import load_module
from nnferry.verification.language.questions import questions_on

VOCABULARY = 512
SPECIAL = ["<pad>", "<s>", "</s>", "<|turn|>", "<|end|>"]
TEMPLATE = (
    "{% for message in messages %}<|turn|>{{ message['role'] }}\n{{ message['content'] | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.1,
}  # fmt: skip
_WORDS = Regex(r"(?i:'s|'d|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")


@functools.cache
def tokenizer_json(kind="bytes"):
    """Of bytes as GPT-2's, of `words` as Llama 3's, and of characters as Gemma's (`spaces`) or Mistral's (`marks`)."""
    by_bytes = kind in ("bytes", "words")
    tokenizer = Tokenizer(models.BPE(byte_fallback=not by_bytes))
    if by_bytes:
        first = pre_tokenizers.Digits(True) if kind == "bytes" else pre_tokenizers.Split(_WORDS, "isolated")
        last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind == "bytes")
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([first, last]), decoders.ByteLevel()
    else:
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        if kind == "spaces":
            tokenizer.normalizer = normalizers.Replace(" ", "▁")
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if by_bytes else []
    fallbacks = [] if by_bytes else [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL + fallbacks, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([PASSAGE], trainer)
    if kind != "bytes":
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    content = json.loads(tokenizer.to_str())
    return json.dumps(content | {"added_tokens": content["added_tokens"][: len(SPECIAL)]})


def save_checkpoint(
    folder, family="llama", tokenizer="bytes", template=TEMPLATE, dtype="bfloat16", shard_size="150KB", **settings
):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES | settings))
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    (folder / "tokenizer.json").write_text(tokenizer_json(tokenizer))
    words = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(words))
    return folder


def change_json(path, without=(), **values):
    content = json.loads(path.read_text()) | values
    path.write_text(json.dumps({key: value for key, value in content.items() if key not in without}))


def true_logits(folder, ids):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


def read_model(folder):
    return Source.at(folder, ReadOptions()).read()


def some_ids(count):
    return np.random.default_rng(count).integers(len(SPECIAL), VOCABULARY, count).tolist()


def ask(folder, path):
    """What verification asks the engine that runs `path`, and its answers."""
    language, package = read_model(folder).language, target_format(path).package
    questions = questions_on(PASSAGE, language, encoder(language.tokenizer), language.context)
    return questions, load_module(f"{package}.runtime").answer(Request(package, path, ()), questions)
