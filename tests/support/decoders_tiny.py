"""Tiny random decoders as Hugging Face folders, and their results in floating and fixed point."""

import json
import tempfile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from hub_files import read_json, read_weights, write_json, write_weights
from programs import run_program
from transformers_forward import gelu_tanh, sigmoid
from transformers_tiny import WORDS, Weights

FAMILIES = {
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
}
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END = SPECIAL.index("<|im_end|>")
CHATML = (
    "{% for message in messages %}{{'<|im_start|>' + message['role'] + '\n' + "
    "message['content'] + '<|im_end|>' + "
    "'\n'}}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def write_tokenizer(folder, template):
    """Returns the number of tokens. Each of WORDS is one, after a space."""
    merges = list(dict.fromkeys(("Ġ" + w[:at], w[at]) for w in WORDS for at in range(len(w))))
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": SPECIAL[1], "eos_token": SPECIAL[END], "chat_template": template}
    write_json(folder / "tokenizer_config.json", {k: v for k, v in settings.items() if v})
    return len(tokens)


def tokenizer_of(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def add_gpt2(w, layers, inner, positions):
    def dense(name, inputs, outputs, gain=1.0):
        w.add(f"{name}.weight", (inputs, outputs), gain / np.sqrt(inputs))
        w.add(f"{name}.bias", outputs, 0.3)

    w.add("wpe.weight", (positions, w.width), 0.5)
    w.norm("ln_f")
    for at in (f"h.{i}" for i in range(layers)):
        w.norm(f"{at}.ln_1")
        dense(f"{at}.attn.c_attn", w.width, 3 * w.width, 1.3)
        dense(f"{at}.attn.c_proj", w.width, w.width, 2)
        w.norm(f"{at}.ln_2")
        dense(f"{at}.mlp.c_fc", w.width, inner, 1.3)
        dense(f"{at}.mlp.c_proj", inner, w.width, 2)


def add_llama(w, layers, inner, queries, keys, biased):
    def norm(name):
        w.tensors[f"{name}.weight"] = w.random.uniform(0.4, 1.6, w.width)

    norm("model.norm")
    for at in (f"model.layers.{i}" for i in range(layers)):
        norm(f"{at}.input_layernorm")
        norm(f"{at}.post_attention_layernorm")
        for name, outputs, inputs in [
            ("self_attn.q", queries, w.width),
            ("self_attn.k", keys, w.width),
            ("self_attn.v", keys, w.width),
            ("self_attn.o", w.width, queries),
            ("mlp.gate", inner, w.width),
            ("mlp.up", inner, w.width),
            ("mlp.down", w.width, inner),
        ]:
            w.dense(f"{at}.{name}_proj", outputs, [inputs], 1.3, bias=name.split(".")[1] in biased)


def make(
    folder,
    family="llama",
    *,
    seed=0,
    layers=2,
    width=32,
    heads=4,
    key_heads=2,
    inner=48,
    positions=128,
    template=CHATML,
    vocabulary=None,
    dtype="float32",
    shards=1,
    **config,
):
    """Writes the folder and returns its path. With a `vocabulary` it has no tokeniser. Other
    keywords go into config.json."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = vocabulary or write_tokenizer(folder, template)
    w = Weights(seed, width, False)
    if family == "gpt2":
        w.add("wte.weight", (vocabulary, width), 0.4)
        add_gpt2(w, layers, inner, positions)
        sizes = {"n_layer": layers, "n_embd": width, "n_head": heads, "n_inner": inner}
        sizes |= {"n_positions": positions}
    else:
        size = config.get("head_dim", width // heads)
        biased = ["q", "k", "v"] * (family == "qwen2")
        biased += ["q", "k", "v", "o"] * config.get("attention_bias", False)
        biased += ["gate", "up", "down"] * config.get("mlp_bias", False)
        w.add("model.embed_tokens.weight", (vocabulary, width), 0.4)
        add_llama(w, layers, inner, heads * size, key_heads * size, biased)
        if not config.get("tie_word_embeddings"):
            w.add("lm_head.weight", (vocabulary, width), 0.4)
        sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
        sizes |= {"num_attention_heads": heads, "num_key_value_heads": key_heads}
        sizes |= {"max_position_embeddings": positions, "rms_norm_eps": 1e-5, "rope_theta": 1000.0}
    write_weights(folder, w.tensors, dtype, shards)
    sizes |= {"model_type": family, "architectures": [FAMILIES[family]], "vocab_size": vocabulary}
    write_json(folder / "config.json", sizes | {"eos_token_id": END, "bos_token_id": 1} | config)
    return folder


def frequencies(config, size):
    """Radians a position, for each pair of a head's values."""
    plain = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
    scaling = config.get("rope_scaling") or {"factor": 1}
    if scaling.get("rope_type") != "llama3":
        return plain / scaling["factor"]
    turns = scaling["original_max_position_embeddings"] * plain / (2 * np.pi)
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return plain * (kept + (1 - kept) / scaling["factor"])


def attend(q, k, v, size, speeds=None):
    """Each has a row for each position, with its heads side by side."""
    q, k, v = (x.reshape(len(x), -1, size).swapaxes(0, 1) for x in (q, k, v))
    if speeds is not None:
        turn = np.exp(1j * np.outer(np.arange(q.shape[1]), speeds))
        q, k = ((x[..., : size // 2] + 1j * x[..., size // 2 :]) * turn for x in (q, k))
    k, v = (np.repeat(x, len(q) // len(x), 0) for x in (k, v))
    scores = (q @ k.conj().swapaxes(1, 2)).real / np.sqrt(size)
    powers = np.tril(np.exp(scores - scores.max()))
    return np.hstack(list(powers @ v / powers.sum(-1, keepdims=True)))


def forward(folder, ids):
    """The logits at every position, in floating point."""
    config = read_json(folder / "config.json")
    w = {name: np.float64(tensor) for name, tensor in read_weights(folder).items()}
    gpt2 = config["model_type"] == "gpt2"

    def dense(name, x):
        return x @ (w[f"{name}.weight"].T if not gpt2 else w[f"{name}.weight"]) + plus(name)

    def plus(name):
        return w.get(f"{name}.bias", 0)

    def norm(name, x):
        x = x - gpt2 * x.mean(-1, keepdims=True)
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"] + plus(
            name
        )

    if gpt2:
        x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
        for at in (f"h.{i}" for i in range(config["n_layer"])):
            qkv = np.hsplit(dense(f"{at}.attn.c_attn", norm(f"{at}.ln_1", x)), 3)
            x = x + dense(f"{at}.attn.c_proj", attend(*qkv, config["n_embd"] // config["n_head"]))
            inner = gelu_tanh(dense(f"{at}.mlp.c_fc", norm(f"{at}.ln_2", x)))
            x = x + dense(f"{at}.mlp.c_proj", inner)
        return norm("ln_f", x) @ w["wte.weight"].T
    size = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    x = w["model.embed_tokens.weight"][ids]
    for at in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        y = norm(f"{at}.input_layernorm", x)
        qkv = (dense(f"{at}.self_attn.{name}_proj", y) for name in "qkv")
        x = x + dense(f"{at}.self_attn.o_proj", attend(*qkv, size, frequencies(config, size)))
        y = norm(f"{at}.post_attention_layernorm", x)
        gate, other = dense(f"{at}.mlp.gate_proj", y), dense(f"{at}.mlp.up_proj", y)
        x = x + dense(f"{at}.mlp.down_proj", gate * sigmoid(gate) * other)
    return norm("model.norm", x) @ w.get("lm_head.weight", w["model.embed_tokens.weight"]).T


def plain_logits(build, folder, ids):
    """The same from the plain fixed-point reference."""
    with tempfile.TemporaryDirectory() as scratch:
        model, given, result = (Path(scratch, name) for name in ("model.json", "in", "out"))
        model.write_text(json.dumps({"file": str(folder), "reveal": "scores"}))
        np.uint32(ids).tofile(given)
        run_program(build / "tests/decode", model, "score", result, given)
        return np.fromfile(result, np.float32).reshape(len(ids), -1)


def plain_tokens(build, folder, ids, count):
    """How that reference goes on from the ids."""
    with tempfile.NamedTemporaryFile() as given:
        np.uint32(ids).tofile(given.name)
        done = run_program(build / "tests/decode", folder, "continue", count, given.name)
        return list(map(int, done.stdout.split()))
