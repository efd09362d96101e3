"""Tokenizers, chat templates and the tokens that start and end a text, on each engine."""

import json

import pytest
from language.checkpoints import TEMPLATE, ask, change_json, read_model, save_checkpoint, tokenizer_json
from tokenizers import Tokenizer

import nnferry
from nnferry.samples.text import encoder
from nnferry.verification.language import judge

ENGINES = ["mnnllm", "litertlm"]
WITH_BOS = "{{- bos_token }}{% if tools is defined and tools is not none %}Use a tool.{% endif %}" + TEMPLATE
WITHOUT_SYSTEM = """\
{{ bos_token }}
{%- if messages[0]['role'] == 'system' -%}
  {%- set opening = messages[0]['content'] + '\\n\\n' -%}
  {%- set turns = messages[1:] -%}
{%- else -%}
  {%- set opening = '' -%}
  {%- set turns = messages -%}
{%- endif -%}
{% for turn in turns %}
  {% if (turn.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('take turns') }}{% endif %}
<|turn|>{{ (opening if loop.first else '') + turn.content.strip() }}{% generation %}{{ eos_token }}{% endgeneration %}
{% endfor %}
"""


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("kind", "template"), [("bytes", TEMPLATE), ("words", WITH_BOS), ("spaces", WITHOUT_SYSTEM), ("marks", WITH_BOS)],
    ids=["bytes", "words", "spaces", "marks"],
)  # fmt: skip
def test_texts_and_chats_get_the_sources_tokens(tmp_path, engine, kind, template):
    folder, path = save_checkpoint(tmp_path / "source", tokenizer=kind, template=template), tmp_path / f"o.{engine}"
    notes = nnferry.convert(folder, path).targets[0].notes
    questions, answers = ask(folder, path)
    exact, language = Tokenizer.from_str(tokenizer_json(kind)), read_model(folder).language
    differing = [text for text, ids in zip(questions.texts, answers.encodings) if ids != exact.encode(text).ids]  # noqa: B905
    if (engine, kind) == ("mnnllm", "marks"):
        assert any("space after each special token" in note for note in notes)
        assert differing and all("<" in text for text in differing)
    else:
        assert differing == []
        assert len(questions.chats) == 3
        assert judge.unmatched_chats(questions, answers, language, encoder(language.tokenizer)) == 0
    assert all(ids.count(1) == (kind != "bytes") for ids in answers.chats)


def reply(path, tokens):
    if path.suffix == ".litertlm":
        import litert_lm

        engine = litert_lm.Engine(str(path), cache_dir=":nocache")
        with engine.create_conversation(max_output_tokens=tokens) as conversation:
            return "".join(part["text"] for part in conversation.send_message("Hello").get("content", ()))
    from MNN.llm import create

    engine = create(str(path / "config.json"))
    engine.set_config({"max_new_tokens": tokens, "sampler_type": "greedy"})
    engine.load()
    return engine.response("Hello", False).removesuffix("\n")  # which it adds to every answer


@pytest.mark.parametrize("engine", ENGINES)
def test_an_answer_ends_at_a_stop_token(tmp_path, engine):
    """Without its layers' results, the model's next token follows from the last alone: it spells "ok" and stops."""
    from safetensors.numpy import load_file, save_file

    folder = save_checkpoint(tmp_path / "source", dtype="float32")
    spelled = [Tokenizer.from_str(tokenizer_json()).token_to_id(token) for token in ("Ċ", "o", "k", "<|end|>", "o")]
    for shard in folder.glob("*.safetensors"):
        tensors = {name: array * 0 + ("norm" in name) for name, array in load_file(shard).items()}
        for name, tokens in (("model.embed_tokens.weight", spelled[:-1]), ("lm_head.weight", spelled[1:])):
            if name in tensors:
                tensors[name][tokens, range(len(tokens))] = 9
        save_file(tensors, shard)
    nnferry.convert(folder, tmp_path / f"o.{engine}")
    assert reply(tmp_path / f"o.{engine}", 12) == "ok"


def test_stop_tokens_come_from_every_file_that_names_one(tmp_path):
    save_checkpoint(tmp_path)
    change_json(tmp_path / "generation_config.json", eos_token_id=[7, 9])
    assert sorted(read_model(tmp_path).language.stops) == [2, 4, 7, 9]


def test_a_template_in_its_own_file_wins_whatever_its_line_endings(tmp_path):
    save_checkpoint(tmp_path)
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    assert read_model(tmp_path).language.chat_template == "one\ntwo"


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"pre_tokenizer": {"type": "Punctuation", "behavior": "Isolated"}}, "Punctuation"),
        ({"decoder": {"type": "CTC"}}, "CTC"),
    ],
)
def test_a_step_that_mnn_lacks_is_refused(tmp_path, step, named):
    folder = save_checkpoint(tmp_path / "source")
    change_json(folder / "tokenizer.json", **step)
    with pytest.raises(nnferry.UnsupportedError, match=named):
        nnferry.convert(folder, tmp_path / "o.mnnllm")


def test_a_step_that_changes_few_texts_is_named(tmp_path):
    folder = save_checkpoint(tmp_path / "source")
    model = json.loads(tokenizer_json())["model"] | {"ignore_merges": True}
    change_json(folder / "tokenizer.json", normalizer={"type": "NFC"}, model=model)
    notes = " ".join(nnferry.convert(folder, tmp_path / "o.mnnllm").targets[0].notes)
    assert "NFC" in notes and "ignore_merges" in notes


def test_what_mnns_jinja_would_skip_is_named(tmp_path):
    unknown = "{{ messages | selectattr('a') | list }}{{ messages[0].get('a | b') is odd }}{# | c #} d | e.f()"
    for template, names in ((TEMPLATE, []), (unknown, ["get, odd, selectattr"])):
        folder = save_checkpoint(tmp_path / "source", template=template)
        notes = nnferry.convert(folder, tmp_path / "o.mnnllm", quantize="fp16").targets[0].notes
        assert [note.split(" skips ")[1].split(", so")[0] for note in notes] == names
