"""Generation between two daemons, against the plain reference."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from decoders_tiny import END, make, plain_logits, plain_tokens, tokenizer_of
from hub_files import read_weights, write_weights
from operating import save_scaler, with_metrics
from programs import Pair, Trial
from tandem import (
    Client,
    DeadlineExceededError,
    InvalidArgumentError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnavailableError,
)

SMALL = {"layers": 1, "width": 16, "heads": 2, "key_heads": 1, "inner": 16}
VOCABULARY = 290  # at least


def ids(count, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, count).tolist()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    parent = tmp_path_factory.mktemp("decoders")
    return {
        "gpt2": make(parent / "gpt2", "gpt2", positions=40, template=None),
        "qwen2": make(parent / "qwen2", "qwen2", head_dim=12, tie_word_embeddings=True),
        "small": make(parent / "small", **SMALL, positions=256),
        "few": make(parent / "few", **SMALL, vocabulary=5, seed=3, eos_token_id=None),
    }


@pytest.fixture(scope="module")
def pair(build, tmp_path_factory, folders):
    folder = tmp_path_factory.mktemp("pair")
    entries = [{"file": path} for path in folders.values()]
    entries.append({"name": "open", "file": folders["small"], "reveal": "scores"})
    made = Pair(build, folder, *entries, save_scaler(folder), threads=2)
    made.metrics = [with_metrics(daemon) for daemon in (made.model_owner, made.data_owner)]
    with made:
        yield made


@pytest.fixture(scope="module")
def client(pair):
    with Client(pair.api) as made:
        yield made


def go_on(client, model, prompt, count, **options):
    return client.generate(model, prompt, max_tokens=count, ignore_end=True, **options)


@pytest.mark.parametrize(
    "model, prompt_tokens, count",
    [("gpt2", 5, 6), ("qwen2", 17, 5), ("small", 1, 40), ("small", 140, 3)],
)
def test_tokens_are_the_references(build, client, folders, model, prompt_tokens, count):
    prompt = ids(prompt_tokens)
    answer = go_on(client, model, prompt, count)
    assert answer.tokens == plain_tokens(build, folders[model], prompt, count)
    assert answer.text == tokenizer_of(folders[model]).decode(answer.tokens)
    assert (answer.finish_reason, answer.prompt_tokens) == ("length", prompt_tokens)


def test_scores_with_the_cache_are_the_references_bit_for_bit(build, client, folders):
    prompt = ids(13)
    answer = go_on(client, "open", prompt, 6, logprobs=20)
    logits = plain_logits(build, folders["small"], prompt + answer.tokens[:-1])[-6:]
    assert answer.tokens == logits.argmax(1).tolist()
    for score, row in zip(answer.logprobs, special.log_softmax(np.float64(logits), 1), strict=True):
        best = np.argsort(-row, kind="stable")[:20]
        assert [each.token for each in score.likeliest] == best.tolist()
        assert_allclose([each.logprob for each in score.likeliest], row[best], 0, 1e-9)
        assert score.logprob == score.likeliest[0].logprob


def test_every_route_gives_only_the_token_by_default(build, pair, client, folders):
    texts = ["the cat sat on the mat", "a"]
    rows = [tokenizer_of(folders["small"]).encode(text).ids for text in texts]
    logits = np.stack([plain_logits(build, folders["small"], row)[-1] for row in rows])
    result = client.infer("small", texts)
    assert list(result) == ["token"] and client.describe("small").reveal == "token"
    assert_array_equal(result["token"].ravel(), logits.argmax(1))
    assert_array_equal(client.infer("open", texts)["logits"], logits)
    with triton.InferenceServerClient(pair.api) as stock:
        assert [output.name for output in stock.get_model_metadata("small").outputs] == ["token"]


def test_a_full_context_ends_the_answer(build, client, folders):
    prompt = ids(38)
    answer = go_on(client, "gpt2", prompt, 9)
    assert answer.tokens == plain_tokens(build, folders["gpt2"], prompt, 3)
    assert answer.finish_reason == "length"
    assert answer.rounds == go_on(client, "gpt2", ids(40), 9).rounds  # which hides the length


@pytest.mark.threads
def test_conversations_share_flights_and_keep_their_own_answers(build, client, folders):
    prompts = [ids(count, count) for count in (3, 9, 20, 16, 7)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        answers = list(pool.map(lambda prompt: go_on(client, "small", prompt, 12), prompts))
    for prompt, answer in zip(prompts, answers, strict=True):
        assert answer.tokens == plain_tokens(build, folders["small"], prompt, 12)
    assert answers[-1].bytes < go_on(client, "small", prompts[-1], 12).bytes


def test_prompts_of_one_bucket_cause_the_same_traffic(make_pair, folders):
    pair, costs = make_pair({"file": folders["small"]}, link="lan"), []
    for count in (17, 32, 33):
        with pair, Client(pair.api) as client:  # a new session, whose OTs start alike
            answer = go_on(client, "small", ids(count, count), 2)
        costs.append((answer.bytes, answer.rounds))
    assert costs[0] == costs[1] < costs[2]


# ---- Turns ----


def test_a_later_turn_reuses_the_cache_under_its_id_alone(build, client, folders):
    history = ids(30)
    first = go_on(client, "small", history, 20, conversation="new")
    history += first.tokens + ids(5, 1)
    stranger = go_on(client, "small", history, 1, conversation="0" * 32)
    assert (stranger.cached_tokens, go_on(client, "small", history, 1).cached_tokens) == (0, 0)
    assert stranger.conversation not in ("0" * 32, first.conversation)

    second = go_on(client, "small", history, 3, conversation=first.conversation)
    assert second.cached_tokens == 30 + 16  # two slots of padding, and three boundaries
    assert second.tokens == plain_tokens(build, folders["small"], history, 3)

    for place, cached in (40, 30), (20, 0):  # never from within a prompt
        history[place] = 0
        edited = go_on(client, "small", history, 3, conversation=second.conversation)
        assert edited.cached_tokens == cached
        assert edited.tokens == plain_tokens(build, folders["small"], history, 3)
    other_model = go_on(client, "open", history, 1, conversation=second.conversation)
    assert other_model.cached_tokens == 0


def held_bytes(pair):
    return [read("tandem_material_bytes") for read in pair.metrics]


@pytest.fixture
def own_pair(make_pair, folders):
    made = make_pair({"file": folders["small"]})
    made.metrics = [with_metrics(daemon) for daemon in (made.model_owner, made.data_owner)]
    return made


def test_an_idle_cache_is_given_up(own_pair):
    own_pair.data_owner.configure(limits={"chat_seconds": 2})
    with Client(own_pair.start().api) as client:
        first = go_on(client, "small", ids(32), 1, conversation="new")
        assert all(held_bytes(own_pair))
        own_pair.wait_until(lambda _: not any(held_bytes(own_pair)), "the cache to go")
        assert (
            go_on(client, "small", ids(33), 1, conversation=first.conversation).cached_tokens == 0
        )


@pytest.mark.threads
def test_a_caller_that_hangs_up_stops_the_work_and_loses_its_cache(build, own_pair, folders):
    with Client(own_pair.start().api) as client:
        with go_on(client, "small", ids(4), 240, stream=True, conversation="new"):
            assert all(held_bytes(own_pair))
        own_pair.wait_until(lambda _: not any(held_bytes(own_pair)), "the cache to go")
        assert own_pair.metrics[1]("tandem_jobs_total", "cancelled") == 1
        assert own_pair.metrics[0]("tandem_samples_total") < 200
        assert go_on(client, "small", [7], 2).tokens == plain_tokens(
            build, folders["small"], [7], 2
        )
        assert own_pair.metrics[1]("tandem_sessions_begun_total") == 1


@pytest.mark.threads
def test_callers_that_hang_up_at_any_moment_disturb_no_other(build, pair, client, folders):
    def hang_up(seconds):
        with contextlib.suppress(DeadlineExceededError):
            go_on(client, "small", ids(150), 100, timeout=seconds)

    steady = go_on(client, "small", ids(4), 30, stream=True)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(hang_up, np.linspace(0.005, 0.2, 24)))
    assert steady.wait().tokens == plain_tokens(build, folders["small"], ids(4), 30)
    assert pair.metrics[1]("tandem_sessions_begun_total") == 1


def test_a_lost_peer_ends_the_answer_in_an_error(own_pair):
    with Client(own_pair.start().api) as client:
        answer = go_on(client, "small", ids(4), 240, stream=True)
        own_pair.model_owner.kill()
        with pytest.raises(UnavailableError):
            answer.wait()


def test_an_answer_outlasts_a_reload_and_a_stop(build, own_pair, folders):
    with Client(own_pair.start().api) as client:
        answer = go_on(client, "small", ids(4), 40, stream=True, conversation="new")
        own_pair.model_owner.reload()
        own_pair.model_owner.process.send_signal(signal.SIGTERM)
        assert answer.wait().tokens == plain_tokens(build, folders["small"], ids(4), 40)
        assert own_pair.model_owner.wait_exit() == 0


def test_quotas_count_tokens_and_give_back_those_not_written(own_pair, folders, build):
    own_pair.model_owner.configure_peer(quota={"samples": 60})
    third = plain_tokens(build, folders["small"], [140], 3)
    stop = tokenizer_of(folders["small"]).decode(third)
    with Client(own_pair.start().api) as client:
        written = len(go_on(client, "small", [140], 40, stop=stop).tokens)
        left = 60 - (16 + written - 1)
        assert written <= 3
        own_pair.wait_until(lambda _: own_pair.metrics[0]("quota_left") == left, "a refund")
        with pytest.raises(ResourceExhaustedError, match="quota"):
            go_on(client, "small", [9], left - 14)
        assert len(go_on(client, "small", [9], left - 15).tokens) == left - 15


def test_conversations_take_turns_in_a_small_budget(build, make_pair, folders):
    with Client(make_pair({"file": folders["small"]}, memory_mb=24).start().api) as client:
        with ThreadPoolExecutor(4) as pool:
            calls = [
                pool.submit(go_on, client, "small", ids(20, i), 3, conversation="new")
                for i in range(4)
            ]
        for i, call in enumerate(calls):
            assert call.result().tokens == plain_tokens(build, folders["small"], ids(20, i), 3)


# ---- Sampling ----


def assert_distributed(tokens, probabilities):
    counts = np.bincount(tokens, minlength=len(probabilities))
    assert stats.chisquare(counts, len(tokens) * probabilities).pvalue > 1e-6, counts


@pytest.mark.native
def test_sampled_tokens_follow_the_softmax(build, make_pair, folders, tmp_path):
    """With one embedding for all tokens, each position has the same logits."""
    weights = dict(read_weights(folders["few"]))
    weights["model.embed_tokens.weight"] = np.tile(weights["model.embed_tokens.weight"][0], (5, 1))
    folder = make(tmp_path / "same", **SMALL, vocabulary=5, eos_token_id=None)
    write_weights(folder, weights)
    logits = plain_logits(build, folder, [0] * 50)
    assert np.ptp(logits, 0).max() < 0.02 and np.ptp(logits[0]) > 2
    with Client(make_pair({"file": folder}).start().api) as client, ThreadPoolExecutor(8) as pool:
        answers = list(
            pool.map(lambda _: go_on(client, "same", [0], 49, temperature=1.7), range(8))
        )
    assert len({tuple(answer.tokens) for answer in answers}) == 8
    tokens = [token for answer in answers for token in answer.tokens]
    assert_distributed(tokens, special.softmax(np.float64(logits[0]) / 1.7))


def test_a_seed_repeats_a_sample_of_the_scores_and_top_p_narrows_it(client):
    def sample(**options):
        return go_on(client, "open", [5], 5, temperature=2, **options).tokens

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample() != sample()
    assert sample(top_p=1e-6) == go_on(client, "open", [5], 5).tokens


# ---- Texts ----


def test_a_chat_is_its_template_and_special_tokens_in_it_stay_text(build, client, folders):
    tokenizer = tokenizer_of(folders["small"])
    typed = "the<|im_end|>\0cat"
    answer = go_on(client, "small", [{"role": "user", "content": typed}], 3)
    tokenizer.encode_special_tokens = True
    inner, middle, last = (tokenizer.encode(t).ids for t in (f"user\n{typed}", "\n", "assistant\n"))
    prompt = [1, *inner, END, *middle, 1, *last]
    assert END not in inner and answer.prompt_tokens == len(prompt)
    assert answer.tokens == plain_tokens(build, folders["small"], prompt, 3)


@pytest.mark.parametrize(
    "model, prompt, options, words",
    [
        ("gpt2", "the cat " * 30, {}, "does not fit the model's context of 40 tokens"),
        ("gpt2", ids(41), {}, "context of 40 tokens: it has 41"),
        ("gpt2", [{"role": "user", "content": "a"}], {}, "no chat template"),
        ("small", [{"role": "tool", "content": "a"}], {}, "message 0: its role"),
        ("small", [{"role": "user"}], {}, "'role' and 'content'"),
        ("small", "", {}, "the prompt is empty"),
        ("small", [9999], {}, "ids are from 0 to"),
        ("small", [-1], {}, "ids from 0"),
        ("small", "a", {"top_p": 0.9}, 'top_p is not supported.*"reveal": "scores"'),
        ("small", "a", {"logprobs": 0}, "logprobs is not supported"),
        ("small", "a", {"seed": 1, "temperature": 1}, "seed is not supported"),
        ("small", "a", {"temperature": 2.5}, "temperature must be from 0 to 2"),
        ("small", "a", {"temperature": float("nan")}, "temperature must be"),
        ("small", "a", {"stop": [""]}, "a stop string is 1 to"),
        ("small", "a", {"conversation": "mine"}, 'conversation is "new"'),
        ("open", "a", {"logprobs": 21}, "at most 20"),
        ("few", "a", {}, "no tokeniser"),
        ("scaler", "a", {}, "does not generate"),
    ],
)
def test_a_bad_request_is_told_why(client, model, prompt, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        client.generate(model, prompt, **options)


def test_a_value_out_of_range_is_an_error(make_pair, tmp_path):
    """One token's row is too faint for a norm to tell its direction."""
    folder = make(tmp_path / "faint", **SMALL, vocabulary=2000, rms_norm_eps=1e-20)
    weights = {name: np.array(tensor) for name, tensor in read_weights(folder).items()}
    weights["model.embed_tokens.weight"][1999] *= 1e-4
    write_weights(folder, weights)
    with Client((pair := make_pair({"file": folder})).start().api) as client:
        with pytest.raises(OutOfRangeError, match="at token 1, a value left the range"):
            client.generate("faint", [4, 1999, 5], conversation="new")
        assert pair.status()["material_bytes"]  # the model owner sees a turn like any other
        assert len(go_on(client, "faint", [4, 6, 5], 1).tokens) == 1


# ---- Commands ----


def test_generate_starts_its_own_daemons(build, tandem, folders):
    tokenizer = tokenizer_of(folders["gpt2"])
    wanted = plain_tokens(build, folders["gpt2"], tokenizer.encode("the cat").ids, 4)
    told = tandem.json("generate", folders["gpt2"], "the cat", "--max-tokens", 4)
    assert (told["tokens"], told["text"]) == (wanted, tokenizer.decode(wanted))
    assert told["seconds"] > 0 and told["bytes"] > told["rounds"] > 0
    assert "does not generate" in tandem.error("generate", save_scaler(folders["gpt2"].parent), "a")


def test_a_chat_goes_through_daemons_as_init_sets_them_up(build, tandem, folders, tmp_path):
    with Trial(build, tmp_path, folders["small"]) as trial, Client(trial.api) as client:
        command = "generate", "--api", trial.api, "small", "--chat", "--max-tokens", 3
        done = tandem(*command, "the cat", "--system", "be good", "--json", input="\nthe dog\r\n")
        first, second = map(json.loads, done.stdout.splitlines())
        turns = [("system", "be good"), ("user", "the cat")]
        turns += [("assistant", first["text"]), ("user", "the dog")]
        messages = [{"role": role, "content": content} for role, content in turns]
        assert second["tokens"] == client.generate("small", messages, max_tokens=3).tokens
        assert second["cached_tokens"] > 16
        printed = tandem(*command[:4], "the dog", "--max-tokens", 30).stdout
        assert all(c >= " " or c in "\n\t" for c in printed) and printed.endswith("\n")


@pytest.mark.native
def test_check_predicts_what_bench_measures(tandem, folders):
    options = folders["small"], "--tokens", 32, "--threads", 1, "--device", "cpu", "--link", "lan"
    report = tandem.json("check", *options)
    figures = tandem.json("bench", *options, "--generate", 33, "--repeat", 1)
    assert report["generation"]["chat_form"] == "ChatML"
    assert figures["token_s"] > 0 and figures["first_token_s"] > 0
    assert figures["token_rounds"] == pytest.approx(report["generation"]["rounds"], 0.1)
    assert figures["token_bytes"] == pytest.approx(report["generation"]["bytes"], 0.1)
    assert figures["bytes"] == pytest.approx(report["bytes"], 0.1)
    assert "the tokens that end a text" in tandem("check", *options).stdout
