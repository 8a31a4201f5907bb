"""OpenAI's routes for completions, through its own client."""

import json

import openai
import pytest

from decoders_tiny import make, tokenizer_of
from hub_files import read_weights, write_weights
from operating import with_metrics
from programs import PATIENCE_S, Pair, wait_for
from web import call, connect, request, with_http

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

SAYING = " cat€ dog"
CHAT = [{"role": "user", "content": "good"}]


def make_reciter(folder):
    """After a line end or "x" it says SAYING and ends. After "y" it says "y" for ever."""
    make(folder, layers=1, width=16, heads=2, key_heads=1, inner=16, positions=256)
    encode = tokenizer_of(folder).encode
    said = encode(f"{SAYING}<|im_end|>").ids
    pairs = [*zip(encode("\n").ids + said, said, strict=False), (*encode("x").ids, said[0])]
    weights = {name: tensor / 20 for name, tensor in read_weights(folder).items()}
    weights["model.norm.weight"][:] = 1
    for axis, (token, following) in enumerate([*pairs, encode("yy").ids]):
        weights["model.embed_tokens.weight"][token, axis] = 1
        weights["lm_head.weight"][following, axis] = 2
    write_weights(folder, weights)
    return folder


@pytest.fixture(scope="module")
def pair(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("completions")
    entry = {"file": make_reciter(folder / "reciter")}
    made = with_http(Pair(build, folder, entry, entry | {"name": "open", "reveal": "scores"}))
    made.metrics = with_metrics(made.data_owner)
    with made:
        yield made


def client_of(pair):
    direct = openai.DefaultHttpxClient(trust_env=False, timeout=PATIENCE_S)
    return openai.OpenAI(
        base_url=f"http://{pair.http}/v1", api_key="none", max_retries=0, http_client=direct
    )


@pytest.fixture(scope="module")
def client(pair):
    with client_of(pair) as made:
        yield made


def test_a_chat_is_answered_whole(client):
    answer = client.chat.completions.create(model="reciter", messages=CHAT, n=1, top_p=1, seed=4)
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content) == ("assistant", SAYING)
    assert (answer.object, answer.model, choice.finish_reason) == (
        "chat.completion",
        "reciter",
        "stop",
    )
    usage = answer.usage
    assert usage.completion_tokens == 6 == usage.total_tokens - usage.prompt_tokens


def test_a_chat_streams_whole_characters_and_then_its_usage(client):
    parts = [{"role": "developer", "content": [{"type": "text", "text": t} for t in "ab"]}, *CHAT]
    *chunks, last = client.chat.completions.create(
        model="reciter", messages=parts, stream=True, stream_options={"include_usage": True}
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert [choice.delta.content for choice in choices if choice.delta.content] == [
        " cat",
        "€",
        " dog",
    ]
    assert [choice.delta.role for choice in choices] == ["assistant"] + [None] * (len(chunks) - 1)
    assert [choice.finish_reason for choice in choices] == [None] * (len(chunks) - 1) + ["stop"]
    assert (last.choices, last.usage.completion_tokens) == ([], 6)
    assert len({chunk.id for chunk in chunks}) == 1


@pytest.mark.parametrize(
    "options, text, reason",
    [
        ({"stop": "t€ d"}, " ca", "stop"),
        ({"stop": ["dogs", "zebra"]}, SAYING, "stop"),
        ({"max_tokens": 2}, " cat\ufffd", "length"),
    ],
)
def test_a_completion_ends_where_it_is_told(client, options, text, reason):
    whole = client.completions.create(model="reciter", prompt=["x"], **options).choices[0]
    assert (whole.text, whole.finish_reason) == (text, reason)
    chunks = client.completions.create(model="reciter", prompt="x", stream=True, **options)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text


def test_scores_give_logprobs_in_both_forms(client):
    chat = client.chat.completions.create(
        model="open", messages=CHAT, logprobs=True, top_logprobs=2, max_completion_tokens=4
    )
    scores = chat.choices[0].logprobs.content
    assert b"".join(bytes(score.bytes) for score in scores).decode() == " cat€"
    assert scores[1].token == "bytes:\\xe2"
    assert all(
        0 > s.logprob == s.top_logprobs[0].logprob > s.top_logprobs[1].logprob for s in scores
    )
    plain = client.completions.create(model="open", prompt="x", logprobs=1, max_tokens=1)
    given = plain.choices[0].logprobs
    assert (given.tokens, given.top_logprobs) == ([" cat"], [{" cat": given.token_logprobs[0]}])


def test_a_conversation_has_its_id_in_the_answer(client):
    def turn(messages, conversation):
        return client.chat.completions.create(
            model="reciter", messages=messages, extra_body={"conversation": conversation}
        )

    first = turn(CHAT, "new")
    second = turn([*CHAT, first.choices[0].message.model_dump(), *CHAT], first.conversation)
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.prompt_tokens


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"n": 2}, '"n" is not supported'),
        ({"presence_penalty": 0.5}, '"presence_penalty" is not supported'),
        ({"top_k": 5}, '"top_k" is not supported'),
        ({"logit_bias": {"5": 1}}, '"logit_bias" is not supported'),
        ({"tools": [{"type": "function"}]}, '"tools" is not supported'),
        ({"response_format": {"type": "json_object"}}, '"response_format" is not supported'),
        ({"top_p": 0.5}, "reveals only each token"),
        ({"top_p": 0}, "top_p must be above 0"),
        ({"logprobs": True}, "reveals only each token"),
        ({"temperature": -1}, "temperature must be"),
        ({"max_tokens": 0}, "at least 1"),
        ({"stop": [1]}, "a text or a list of texts"),
        ({"messages": []}, "is empty"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only parts"),
        ({"messages": [{"role": "user", "content": "x" * 300}], "stream": True}, "context of 256"),
    ],
)
def test_what_cannot_be_honoured_is_refused(pair, keys, words):
    status, body = call(pair, "/v1/chat/completions", {"model": "reciter", "messages": CHAT} | keys)
    assert status == 400 and words in body["error"]["message"]


def test_a_stream_for_an_old_proxy_has_no_chunks(pair):
    asked = request("/v1/completions", {"model": "reciter", "prompt": "x", "stream": True})
    with connect(pair) as connection:
        connection.sendall(asked.replace(b"HTTP/1.1", b"HTTP/1.0"))
        head, body = connection.makefile("rb").read().decode().split("\r\n\r\n")
    *events, done = (event.removeprefix("data: ") for event in body.split("\n\n")[:-1])
    assert "text/event-stream" in head and done == "[DONE]"
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == SAYING


def test_hanging_up_on_a_stream_cancels_its_job(pair, client):
    with client.completions.create(model="reciter", prompt="y", max_tokens=250, stream=True) as s:
        assert next(s).choices[0].text == "y"
    wait_for(lambda: pair.metrics("tandem_jobs_total", "cancelled") == 1, "the job to end")


@pytest.mark.parametrize("party", ["model_owner", "data_owner"])
def test_a_stream_that_breaks_off_raises_an_error(make_pair, tmp_path, party):
    pair = with_http(make_pair({"file": make_reciter(tmp_path / "r")}))
    pair.data_owner.configure(limits={"drain_seconds": 0})
    with client_of(pair.start()) as client:
        stream = client.completions.create(model="r", prompt="y", max_tokens=250, stream=True)
        next(stream)
        pair.model_owner.kill() if party == "model_owner" else pair.data_owner.stop()
        with pytest.raises(openai.APIError):
            list(stream)
