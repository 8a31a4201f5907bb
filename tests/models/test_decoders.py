"""Decoders from their folders: the plain reference against floating point, and chat templates."""

import time
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from decoders_tiny import CHATML, forward, make, plain_logits, plain_tokens, tokenizer_of
from hub_files import read_json, write_json
from pretrained import download
from programs import run_program

LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.mark.parametrize(
    "family, keys",
    [
        ("gpt2", {}),
        ("llama", {"key_heads": 4, "tie_word_embeddings": True, "dtype": "bfloat16"}),
        ("llama", {"rope_scaling": LLAMA_3, "attention_bias": True, "mlp_bias": True, "shards": 3}),
        ("mistral", {"rope_scaling": {"type": "linear", "factor": 4.0}, "head_dim": 16}),
        ("qwen2", {"key_heads": 1, "dtype": "float16"}),
    ],
)
def test_the_reference_follows_floating_point(build, tmp_path, family, keys):
    folder = make(tmp_path, family, **keys)
    ids = np.random.default_rng(1).integers(0, 290, 128)
    wanted, got = forward(folder, ids), plain_logits(build, folder, ids)
    divergence = special.rel_entr(special.softmax(wanted, 1), special.softmax(np.float64(got), 1))
    assert divergence.sum(1).mean() < 1e-4
    assert np.abs(got - wanted).max() < 0.02 * np.abs(wanted).max()


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"rope_scaling": {"rope_type": "yarn", "factor": 2}}, '"yarn", is unknown'),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "relu"}, "GELU or SiLU"),
        ({"num_hidden_layers": 3}, "layers.2"),
        ({"num_key_value_heads": 3}, "k_proj"),
        ({"model_type": "gemma"}, "gemma"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(tandem, tmp_path, keys, words):
    assert words in tandem.error("check", make(tmp_path, **keys))


def test_a_sliding_window_shortens_the_context(tandem, tmp_path):
    report = tandem.json("check", make(tmp_path, "mistral", sliding_window=48))
    assert report["generation"]["context"] == 48


# ---- Chats. The templates have only the expressions by which a form is known. ----

HEADED = (
    "{{ bos_token }}{{ '<|start_header_id|>' + message['role'] + '<|end_header_id|>\\n\\n'+ "
    "message['content'] | trim + '<|eot_id|>' }}"
    "{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}"
)
DATED = (
    '{{ "Cutting Knowledge Date: December 2023\\n" }}{{ "Today Date: " + date_string + "\\n\\n" }}'
    '{% set date_string = strftime_now("%d %b %Y") %}'
)
MISTRAL = (
    "{{ bos_token }}{% if loop.last and system_message is defined %}"
    '{{ "[INST] " + message["content"] + "[/INST]" }}{{ " " + message["content"]|trim + eos_token}}'
)
ZEPHYR = (
    "{{ '<|user|>\n' + message['content'] + eos_token }}\n"
    "{{ '<|assistant|>\n'  + message['content'] + eos_token }}\n{{ '<|assistant|>' }}\n"
)
TURNS = ["u one ", "a two", "uthree"]


def chat_text(build, folder, *messages):
    done = run_program(build / "tests/decode", folder, "chat", *messages)
    text = tokenizer_of(folder).decode([*map(int, done.stdout.split())], skip_special_tokens=False)
    for long, short in [("<|im_start|>", "^"), ("<|im_end|>", "$"), ("<|eot_id|>", ";")]:
        text = text.replace(long, short)
    return text.replace("<|start_header_id|>", "(").replace("<|end_header_id|>\n\n", ")")


@pytest.mark.parametrize(
    "template, messages, text",
    [
        (CHATML, TURNS, "^user\n one $\n^assistant\n two$\n^user\nthree$\n^assistant\n"),
        (
            "{{ '<|im_start|>system\nBe kind<|im_end|>\n' }}" + CHATML,
            ["ua"],
            "^system\nBe kind$\n^user\na$\n^assistant\n",
        ),
        (HEADED, ["ss", *TURNS], "^(system)s;(user)one;(assistant)two;(user)three;(assistant)"),
        (MISTRAL, ["ss", *TURNS], "^[INST]  one [/INST] two$[INST] s\n\nthree[/INST]"),
        (ZEPHYR, ["ss", "ua"], "<|system|>\ns$\n<|user|>\na$\n<|assistant|>\n"),
    ],
)
def test_a_chat_is_laid_out_in_its_form(build, tmp_path, template, messages, text):
    assert chat_text(build, make(tmp_path, layers=1, template=template), *messages) == text


def test_llamas_system_turn_has_todays_date(build, tmp_path):
    days = [time.strftime("%d %b %Y")]
    text = chat_text(build, make(tmp_path, layers=1, template=HEADED + DATED), "ua")
    days.append(time.strftime("%d %b %Y"))
    start = "^(system)Cutting Knowledge Date: December 2023\nToday Date: "
    assert text in [f"{start}{day}\n\n;(user)a;(assistant)" for day in days]


@pytest.mark.parametrize(
    "template, messages, words",
    [
        ("{{ '<start_of_turn>' + role }}", ["ua"], '"<start_of_turn>", is not of a known form'),
        (CHATML + "{{ '<think>' }}", ["ua"], '"think", is not of a known form'),
        (MISTRAL, ["ua", "ub"], "go from user to assistant and back"),
    ],
)
def test_other_chats_are_refused(build, tmp_path, template, messages, words):
    folder = make(tmp_path, layers=1, template=template)
    assert words in run_program(build / "tests/decode", folder, "chat", *messages, code=1).stderr


def test_a_template_of_its_own_file_overrules_the_settings(build, tmp_path):
    folder = make(tmp_path, layers=1)
    settings = read_json(folder / "tokenizer_config.json")
    write_json(folder / "tokenizer_config.json", settings | {"chat_template": "{{ '<old>' }}"})
    (folder / "chat_template.jinja").write_text(CHATML)
    assert chat_text(build, folder, "ua") == "^user\na$\n^assistant\n"


@pytest.mark.native
def test_smollm2_knows_the_capital_of_france(build):
    names = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    (folder,) = {Path(download("HuggingFaceTB/SmolLM2-135M-Instruct", n)).parent for n in names}
    asked = run_program(build / "tests/decode", folder, "chat", "uWhat is the capital of France?")
    answer = plain_tokens(build, folder, [*map(int, asked.stdout.split())], 7)
    assert tokenizer_of(folder).decode(answer) == "The capital of France is Paris."
