"""The tokenisers of models/text, against the `tokenizers` package."""

import functools
import json
import re

import pytest
from tokenizers import (
    AddedToken,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from pretrained import download
from programs import ROOT, SOAK, run_program
from texts import (
    ALPHABET,
    QWEN2_WORDS,
    TRAINED,
    assemble,
    bpe,
    byte_level,
    split,
    texts,
    wordpiece,
)

TEXTS = texts(20000 if SOAK else 2000)
FEW = TEXTS[:400]
MIB = 1 << 20


class Tool:
    def __init__(self, build, folder):
        self.program = build / "tests" / "tokenize"
        self.folder = folder

    def place(self, source):
        """A path, or a file for a tokeniser, its tree, or the bytes of a public form."""
        if isinstance(source, bytes):
            (path := self.folder / "given.form").write_bytes(source)
        elif isinstance(source, Tokenizer | dict):
            text = json.dumps(source) if isinstance(source, dict) else source.to_str()
            (path := self.folder / "given.json").write_text(text, encoding="utf-8")
        else:
            path = source
        return path

    def run(self, source, inputs=(), most=MIB, code=0):
        def line(one):
            parts = one if isinstance(one, tuple) else [one]
            return " ".join((p if isinstance(p, bytes) else p.encode()).hex() for p in parts) + "\n"

        (lines := self.folder / "texts").write_text("".join(map(line, inputs)))
        saved = self.folder / "saved.form"
        return run_program(self.program, self.place(source), most, lines, saved, code=code)

    def encode(self, source, inputs, most=MIB):
        """For each input its ids and types, or the error."""
        head, *lines = self.run(source, inputs, most).stdout.splitlines()
        self.kind, *counts = head.split(";")
        self.id_count, self.type_count = map(int, counts)
        return [
            line[2:] if line[0] == "!" else [list(map(int, n.split())) for n in line.split(";")]
            for line in lines
        ]

    def form(self, source):
        self.run(source)
        return (self.folder / "saved.form").read_bytes()

    def refusal(self, source):
        return self.run(source, code=1).stderr

    def compare(self, source, reference, inputs):
        reference.no_padding()
        reference.no_truncation()
        wanted = reference.encode_batch(inputs)
        for text, got, want in zip(inputs, self.encode(source, inputs), wanted, strict=True):
            assert got == [want.ids, want.type_ids], ascii(text)
            assert max(got[0], default=0) < self.id_count
            assert max(got[1], default=0) < self.type_count


@pytest.fixture
def tool(build, tmp_path):
    return Tool(build, tmp_path)


@functools.cache
def trained_json(name):
    return TRAINED[name]().to_str()


def tree_of(name):
    return json.loads(trained_json(name))


def trained(name):
    return Tokenizer.from_str(trained_json(name))


def spelling(normalizer=None, *splits):
    """Its ids are the bytes that are left of a text."""
    model = models.BPE({c: i for i, c in enumerate(ALPHABET)}, [])
    return assemble(model, normalizer, byte_level(*splits, use_regex=False))


@pytest.mark.parametrize("name", TRAINED)
def test_trained_tokenisers_give_the_packages_ids(tool, name):
    tool.compare(trained(name), trained(name), TEXTS if SOAK else texts(800, seed=name))


@pytest.mark.parametrize(
    ("repository", "older_files", "facts"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "vocab.txt", ("WordPiece", 30522, 2)),
        ("google-bert/bert-base-cased", "vocab.txt", ("WordPiece", 28996, 2)),
        ("google-bert/bert-base-multilingual-cased", "vocab.txt", ("WordPiece", 119547, 2)),
        ("FacebookAI/roberta-base", "vocab.json merges.txt", ("byte-level BPE", 50265, 1)),
        ("openai-community/gpt2", "vocab.json merges.txt", ("byte-level BPE", 50257, 2)),
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "vocab.json merges.txt",
            ("byte-level BPE", 49152, 2),
        ),
    ],
)
def test_published_tokenisers_give_the_packages_ids(tool, tmp_path, repository, older_files, facts):
    (folder := tmp_path / "model").mkdir()
    for name in ["tokenizer.json", "tokenizer_config.json", "config.json", *older_files.split()]:
        (folder / name).symlink_to(download(repository, name))
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tool.compare(folder / "tokenizer.json", reference, TEXTS)
    assert (tool.kind, tool.id_count, tool.type_count) == facts

    if "SmolLM2" in repository:
        reference.pre_tokenizer = byte_level()  # its class, GPT2Tokenizer, knows no Digits
    tool.compare(folder, reference, FEW)
    (folder / "tokenizer.json").unlink()
    if "roberta" in repository:
        reference.add_special_tokens(["<mask>"])  # only tokenizer.json says that it strips
    tool.compare(folder, reference, FEW)


def characters():
    """All of them in a soak. Otherwise a sample, and those where versions of Unicode differ."""
    table = (ROOT / "models/text/unicode_versions.c").read_text()
    edges = {int(n, 16) + step for n in re.findall(r"0x\w+", table) for step in (-1, 0, 1)}
    chosen = edges | {*range(0x400), 0x11A7, 0x180E, 0x200D, 0x24B6, *range(0, 0x32000, 211)}
    return [chr(c) for c in (range(0x110000) if SOAK else sorted(chosen)) if c >> 11 != 0x1B]


def counting(splits, *added):
    tokenizer = assemble(models.WordPiece({"[UNK]": 0, "a": 1}, unk_token="[UNK]"), None, splits)
    tokenizer.add_tokens(list(added))
    return tokenizer


CLASSES = [r"\s", r"\d", r"\p{L}", r"\p{N}", r"\p{Lu}", r"\p{Ll}", r"\p{M}", r"\p{P}", r"\p{S}"]
MARKED = "a\u0345{0}\u0334 {0}\u0301 \uac00{0} {1} "
SWEEPS = {
    "uncased": (lambda: spelling(normalizers.BertNormalizer()), "{0}a"),
    "lowercase": (lambda: spelling(normalizers.BertNormalizer(False, False, False)), "a{0} "),
    "nfc": (lambda: spelling(normalizers.NFC()), MARKED),
    "punctuation": (lambda: counting(pre_tokenizers.BertPreTokenizer()), "a{0}a "),
    "digits": (lambda: counting(pre_tokenizers.Digits(True)), "a{0}a1"),
    "single-word": (lambda: counting(None, AddedToken("<>", single_word=True)), " <>{0}"),
    "strip": (lambda: counting(None, AddedToken("<>", rstrip=True)), "<>{0}"),
    "caseless": (lambda: spelling(None, split("(?i:'s|'k|'i|'d)", "removed", True)), "'{0}"),
    **{c: (lambda c=c: spelling(None, split(c, "removed", True)), "{0}") for c in CLASSES},
}


@pytest.mark.parametrize("name", SWEEPS)
def test_each_character_is_treated_as_in_the_package(tool, name):
    make, setting = SWEEPS[name]
    decompose = normalizers.NFD().normalize_str
    parts = [setting.format(c, "{1}" in setting and decompose(c)) for c in characters()]
    inputs = ["".join(parts[i : i + 32]) for i in range(0, len(parts), 32)]
    for i in range(0, len(inputs), 2048):
        tool.compare(make(), make(), inputs[i : i + 2048])


def save(folder, **files):
    """vocab_txt="..." writes vocab.txt, and any other name is that of a JSON file."""
    (folder := folder / "model").mkdir(exist_ok=True)
    for name, content in files.items():
        if name.endswith("_txt"):
            (folder / f"{name[:-4]}.txt").write_bytes(content.encode())
        else:
            (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def older_files(tree):
    vocab = tree["model"]["vocab"]
    if "merges" not in tree["model"]:
        return {"vocab_txt": "".join(f"{token}\n" for token in sorted(vocab, key=vocab.get))}
    merges = "".join(f"{left} {right}\n" for left, right in tree["model"]["merges"])
    return {"vocab": vocab, "merges_txt": f"#version: 0.2\n{merges}"}


def test_the_class_and_its_settings_overrule_tokenizer_json(tool, tmp_path):
    reference = wordpiece(normalizers.BertNormalizer(lowercase=False))
    tree = json.loads(reference.to_str()) | {"post_processor": None}
    tree["model"]["max_input_chars_per_word"] = 3
    folder = save(tmp_path, tokenizer=tree)
    tool.compare(folder, Tokenizer.from_str(json.dumps(tree)), FEW)

    reference.normalizer = normalizers.BertNormalizer()
    tool.compare(save(tmp_path, config={"model_type": "distilbert"}), reference, FEW)

    settings = {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}
    settings |= {"tokenizer_class": "BertTokenizerFast", "cls_token": "<s>", "my_token": "<a>"}
    reference.normalizer = normalizers.BertNormalizer(True, False, True, False)
    reference.add_special_tokens(["<s>", "<a>"])
    marks = ("[SEP]", 3), ("<s>", reference.token_to_id("<s>"))
    reference.post_processor = processors.BertProcessing(*marks)
    tool.compare(save(tmp_path, tokenizer_config=settings), reference, FEW)


def test_added_tokens_come_from_the_older_files_unless_the_settings_list_them(tool, tmp_path):
    reference = wordpiece()
    plain, size = reference.to_str(), reference.get_vocab_size()
    folder = save(
        tmp_path,
        **older_files(json.loads(plain)),
        config={"model_type": "bert"},
        added_tokens={"WÖRD": size + 1, "<s>": size, "THE": size + 2},
        special_tokens_map={
            "bos_token": "THE",
            "mask_token": {"content": "<mask>", "single_word": True},
            "additional_special_tokens": ["<a>", "WÖRD"],
        },
    )
    tree = json.loads(plain)
    tree["added_tokens"].pop()  # [MASK]
    reference = Tokenizer.from_str(json.dumps(tree))
    reference.add_tokens(["<s>", "WÖRD", AddedToken("THE", special=True)])
    reference.add_special_tokens([AddedToken("<mask>", single_word=True, special=True), "<a>"])
    tool.compare(folder, reference, FEW)

    listed = {str(size): {"content": "<a>b", "single_word": True, "special": True}}
    reference = Tokenizer.from_str(plain)
    reference.add_tokens([AddedToken("<a>b", single_word=True, special=True)])
    tool.compare(save(tmp_path, tokenizer_config={"added_tokens_decoder": listed}), reference, FEW)


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "RobertaTokenizer", "Qwen2Tokenizer"])
def test_each_class_builds_its_own_stages_around_the_older_files(tool, tmp_path, name):
    tree = json.loads(bpe(byte_level(prefix_space=True)).to_str())
    kept = slice(0, 5) if name == "RobertaTokenizer" else slice(5, 6)
    reference = Tokenizer.from_str(json.dumps(tree | {"added_tokens": tree["added_tokens"][kept]}))
    if name == "RobertaTokenizer":
        reference.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    if name == "Qwen2Tokenizer":
        reference.normalizer = normalizers.NFC()
        reference.pre_tokenizer = byte_level(split(QWEN2_WORDS), prefix_space=True, use_regex=False)
    settings = {"tokenizer_class": name, "add_prefix_space": True}
    tool.compare(save(tmp_path, **older_files(tree), tokenizer_config=settings), reference, FEW)


@pytest.mark.parametrize(("name", "model_type"), [("uncased", "bert"), ("gpt2", "gpt2")])
def test_text_files_are_read_as_editors_save_them(tool, tmp_path, name, model_type):
    files = older_files(tree_of(name))
    key = list(files)[-1]
    form = tool.form(folder := save(tmp_path, **files, config={"model_type": model_type}))
    text = files[key]
    for saved in (
        "\ufeff" + text,
        text.replace("\n", "\r\n"),
        text.replace("\n", " \n"),
        text[:-1],
        text + "\n\n",
    ):
        assert tool.form(save(tmp_path, **{key: saved})) == form
    assert "not CR" in tool.refusal(save(tmp_path, **{key: text.replace("\n", "\r")}))
    assert ".txt is empty" in tool.refusal(save(tmp_path, **{key: ""}))
    (folder / key.replace("_", ".")).write_text(text, encoding="utf-16")
    assert ".txt: line 1 is not UTF-8" in tool.refusal(folder)


def test_the_public_form_depends_on_nothing_but_the_rules(tool):
    tree = tree_of("roberta")
    form = tool.form(tree)
    model = tree["model"]
    model["vocab"] = dict(reversed(model["vocab"].items()))
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    del model["type"]
    stray = {"name_or_path": "/home/me", "decoder": None, "truncation": {"max_length": 3}}
    assert tool.form(tree | stray) == form
    assert tool.form(form) == form


def regex(pattern, behavior="Isolated"):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def sequence(*steps):
    return {"type": "Sequence", "pretokenizers": steps, "normalizers": steps, "processors": steps}


BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
MARKS = {"type": "BertProcessing", "cls": ["a", 1], "sep": ["b", 2]}
TEXT_A = {"Sequence": {"id": "A", "type_id": 0}}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model", None, "this is no tokeniser"),
        ("model", {"type": "Unigram"}, "model Unigram is not supported"),
        ("model", {"type": "WordPiece"}, "WordPiece with the ByteLevel"),
        ("model", {"dropout": 0.1}, 'BPE with "dropout"'),
        ("model", {"byte_fallback": True}, 'BPE with "byte_fallback"'),
        ("model", {"end_of_word_suffix": "</w>"}, 'BPE with "end_of_word_suffix"'),
        ("model", {"merges": ["a b c"]}, "merge 1: it must be two tokens"),
        ("model", {"merges": ["~ }"]}, 'merge 1: the vocabulary lacks the token "~}"'),
        ("model", {"vocab": {"a": 1 << 24}}, 'the token "a": "id" must be a whole number'),
        ("normalizer", {"type": "Precompiled"}, "normaliser Precompiled is not supported"),
        ("normalizer", sequence({"type": "NFC"}, {"type": "BertNormalizer"}), "several norm"),
        ("pre_tokenizer", {"type": "Metaspace"}, "pre-tokeniser Metaspace is not supported"),
        ("pre_tokenizer", None, "BPE without the ByteLevel"),
        ("pre_tokenizer", sequence(BYTES, {"type": "Digits"}), "after ByteLevel"),
        ("pre_tokenizer", sequence(*[{"type": "Digits"}] * 9), "more than 8 pre-tokenisers"),
        ("pre_tokenizer", regex("a", "MergedWithNext"), "behavior MergedWithNext"),
        ("post_processor", {"type": "New"}, "post-processor New is not supported"),
        ("post_processor", sequence(MARKS, MARKS), "several post-processors"),
        (
            "post_processor",
            {"type": "TemplateProcessing", "single": [TEXT_A], "pair": [TEXT_A]},
            "each of its texts once",
        ),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tool, key, value, message):
    tree = tree_of("gpt2")
    tree[key] = tree[key] | value if key == "model" and value else value
    assert message in tool.refusal(tree)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no tokenizer.json, vocab.txt, or vocab.json with merges.txt"),
        ({"vocab_txt": "a\n"}, 'lacks the token "[UNK]"'),
        ({"vocab": {"a": 0}, "merges_txt": "\n"}, '"tokenizer_class" in tokenizer_config.json'),
        ({"vocab_txt": "a", "config": {"model_type": "mpnet"}}, '"tokenizer_class" in'),
        ({"vocab_txt": "a", "config": {"model_type": "gpt2"}}, "does not go with a WordPiece"),
        ({"vocab_txt": "a", "tokenizer_config": {"tokenizer_class": "Mine"}}, "class Mine is not"),
        ({"vocab_txt": "a", "tokenizer_config": {"do_lower_case": "no"}}, "true or false"),
        ({"vocab_txt": "a", "tokenizer_config": {"split_special_tokens": True}}, "split_special"),
        ({"vocab_txt": "a", "tokenizer_config": []}, "must be an object"),
        ({"tokenizer": {"model": {"vocab": []}}}, "model Unigram is not supported"),
    ],
)
def test_a_folder_that_would_need_a_guess_is_refused(tool, tmp_path, files, message):
    assert message in tool.refusal(save(tmp_path, **files))


@pytest.mark.parametrize("name", ["uncased", "roberta", "qwen2"])
def test_a_text_that_is_too_long_is_refused_and_never_cut(tool, name):
    reference, pair = trained(name), ("the quick brown fox", "café 42")
    ids = reference.encode(*pair).ids
    assert tool.encode(reference, [pair], len(ids))[0][0] == ids
    too_long = "limit reached: the text is too long: the limit is"
    assert tool.encode(reference, [pair], len(ids) - 1) == [f"{too_long} {len(ids) - 1} tokens"]
    huge = ["a " * (MIB // 2), "." * MIB, " " * (MIB + 1)]
    in_tokens = f"{too_long} 512 tokens"
    assert tool.encode(reference, huge, 512) == [in_tokens] * 2 + [f"{in_tokens} and {MIB} bytes"]


@pytest.mark.parametrize("name", ["uncased", "gpt2", "qwen2", "llama3"])
def test_awkward_texts_stay_within_the_budget_of_work(tool, name):
    units = [" ", "\t1", "\n", "a", "1", "'", "a.", "<", "<|endoftext", "\u0345\u0334", "\t\t'"]
    tool.compare(trained(name), trained(name), [unit * 3000 for unit in units])


def test_invalid_utf8_is_refused_with_its_offset(tool):
    bad = [b"\x80", b"\xc0\xaf", b"\xe2\x82", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xff"]
    inputs = [b"se\0cr\xc3\xa9t" + tail for tail in bad] + [(b"a", b"b\xff")]
    assert tool.encode(trained("uncased"), inputs) == [
        *["invalid argument: the text is not valid UTF-8 at byte 8"] * len(bad),
        "invalid argument: the second text is not valid UTF-8 at byte 1",
    ]


def packed(value):
    if isinstance(value, int):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + packed(value >> 7)
    if isinstance(value, bytes):
        return packed(len(value)) + value
    return b"".join(map(packed, value))


def public_form(**changes):
    fields = {
        "version": 1,
        "ids": 4,
        "added_raw": [1, b"<>", 3, 0],
        "normalizer": 0,
        "added_normalized": 0,
        "splits": 0,
        "bpe": 1,
        "vocabulary": [2, b"a", 0, 0, b"b", 1, 0],
        "unknown": [0, 0],
        "longest": 2,
        "merges": [1, 0, 1, 2, 0],
        "single": [1, 1, 0],
        "pair": [2, 1, 0, 2, 1],
    }
    return packed((fields | changes).values())


def with_pattern(pattern):
    return public_form(splits=[1, 4, pattern.encode()])


def test_a_public_form_is_read_whole_and_nothing_more(tool):
    form = public_form()
    assert tool.encode(form, [("aab<>", "b")]) == [[[0, 2, 3, 1], [0, 0, 0, 1]]]
    for length in range(1, len(form)):
        assert "it ends early" in tool.refusal(form[:length])
    assert "it is empty" in tool.refusal(b"")
    assert "bytes follow its end" in tool.refusal(form + b"\0")
    assert "version is malformed" in tool.refusal(b"\x81\0" + form[1:])
    assert "version is malformed" in tool.refusal(b"\xff" * 20)
    assert f"the limit is {8 * MIB}" in tool.refusal(form.ljust(8 * MIB + 1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "unknown version 3"),
        ({"ids": 0}, "it has no tokens"),
        ({"ids": 3}, "an id is above 2"),
        ({"ids": 1 << 32}, "the number of ids is above"),
        ({"added_raw": [1, b"\xc3", 3, 0]}, "an added token is not UTF-8"),
        ({"added_raw": [1, b"", 3, 0]}, "a token is empty"),
        ({"added_normalized": [1, b"a" * 1025, 3, 0]}, "a token's length is above 1024"),
        ({"normalizer": 32}, "the normaliser is above"),
        ({"splits": [9, *[0] * 9]}, "the number of pre-tokenisers is above 8"),
        ({"splits": [1, 7]}, "a pre-tokeniser's kind is above"),
        ({"splits": [1, 4, b"a" * 1025]}, "a pattern's length is above 1024"),
        ({"splits": [1, 4, b"\xff"]}, "the pattern is not UTF-8"),
        ({"splits": [1, 4, b"(" * 17 + b")" * 17]}, "the pattern is malformed"),
        ({"vocabulary": MIB}, "it ends early"),
        ({"vocabulary": [2, b"b", 0, 0, b"a", 1, 0]}, "out of order"),
        ({"unknown": [4, 1]}, "an id is above 3"),
        ({"merges": [1, 0, 1, 4, 0]}, "an id is above 3"),
        ({"merges": [2, *[0, 1, 2, 0] * 2]}, "a merge is out of order"),
        ({"single": [33, *[1, 0] * 33]}, "a template's length is above 32"),
        ({"single": [2, 1, 0, 2, 0]}, "each of its texts once"),
        ({"single": [2, 1, 0, 0, 0, 4]}, "an id is above 3"),
        ({"single": [1, 1, 256]}, "a type id is above 255"),
    ],
)
def test_a_hostile_public_form_is_refused(tool, changes, message):
    refusal = tool.refusal(public_form(**changes))
    assert refusal.startswith("protocol violation: the tokeniser: ")
    assert message in refusal


def test_patterns_that_differ_by_dialect_or_hide_their_work_are_refused(tool):
    patterns = r"""\w \b \h \C \K \X (a)\1 (?R) (?<=a) (?x)a (*UCP) ^a a$ \p{Han} \p{Yi} [[:alpha:]]
        [a&&b] []a] [a a{100} a{,3} a{2}+ a{2}? (a){2} (?i:ss) (?i:\p{Lu}) (?i:a){2} \x41"""
    for pattern in [*patterns.split(), "\\"]:
        assert "the pattern has unsupported syntax" in tool.refusal(with_pattern(pattern)), pattern


@pytest.mark.parametrize(
    ("form", "text"),
    [
        pytest.param(with_pattern("(a+)+b"), "a" * 40, id="exponential"),
        pytest.param(with_pattern("a*+b"), "a" * 20000, id="scans"),
        pytest.param(with_pattern("(?=a*+)b"), "a" * 20000, id="look-ahead"),
        pytest.param(with_pattern("b{99}|" * 9 + "b"), "a" * 999, id="counts"),
        pytest.param(with_pattern("(a|b)+"), "a" * 200000, id="deep"),
        pytest.param(public_form(added_raw=[1, b"a" * 1023 + b"b", 3, 0]), "a" * 9999, id="added"),
        pytest.param(public_form(added_raw=[1, b" ", 3, 4]), " " * 9999, id="stripping"),
    ],
)
def test_a_tokeniser_that_would_take_long_is_stopped(tool, form, text):
    stopped, fine = tool.encode(form, [text, "ab"])
    assert re.fullmatch("limit reached: the tokeniser.* needs too much work for this text", stopped)
    assert isinstance(fine, list)


@pytest.mark.parametrize("scheme", ["normaliser", "first", "always", "never"])
def test_a_decoders_sentencepiece_gives_the_packages_ids(tool, tmp_path, scheme):
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    fallback = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=900, limit_alphabet=150, special_tokens=fallback, show_progress=False
    )
    singles = [text for text in TEXTS[:1000] if isinstance(text, str)]
    learner.train_from_iterator([text.replace("\0", "") for text in singles[:300]], trainer)
    learnt = json.loads(learner.to_str())["model"]
    merges = [*map(tuple, learnt["merges"])]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    reference = Tokenizer(models.BPE(learnt["vocab"], merges, **options))
    if scheme == "normaliser":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        reference.normalizer = normalizers.Sequence(steps)
    else:
        reference.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    reference.add_special_tokens(["<s>"])
    reference.post_processor = processors.TemplateProcessing("<s> $A", "$A $B", [("<s>", 1)])
    reference.save(str(path := tmp_path / "llama.spelling"))
    inputs = [*singles[300:], "", " ", "a<s>b <s> c", "<s>a", "▁a▁ b", " a", "<0x41>"]
    for text, (ids, _) in zip(inputs, tool.encode(path, inputs), strict=True):
        assert ids == reference.encode(text).ids, text
