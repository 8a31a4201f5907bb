"""Every secret has full entropy and is used once.

Two daemons built from tests/faults/witness_tandemd.c write down all that they draw from the system
and read from a seed, through two sessions with several lanes and runs of both protocols. These
tests audit that ledger. Those of he/ and mpc/ show that what is read reaches the messages.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from decoders_tiny import make
from graphs import Graph
from inference import infer
from programs import Pair
from squares import HE
from tandem import Client

pytestmark = pytest.mark.native

THREADS, SESSIONS, SEED_BYTES = 3, 2, 32
# The top byte of a stream's number, as in he/ring/sampling.h.
MASK, PUBLIC, UNIFORM, TERNARY, ERROR, FLOOD, DITHER = range(7)


class Event(NamedTuple):
    kind: str
    party: str
    session: int
    thread: int
    stream: int
    start: int
    count: int
    first: bytes
    second: bytes

    @property
    def use(self):
        return self.stream >> 56


def cheetah_network():
    """Layers of several pieces, results and channels; tensors of one size; slices; products, also
    of matrices."""
    g = Graph([4, 40, 40])
    y = g.node("Relu", g.conv(g.x, 4, 4, (1, 1)))
    y = g.node("Mul", y, g.node("GlobalMaxPool", y))
    y = g.node("Relu", g.conv(y, 4, 12, (1, 1)))
    y = g.node("AveragePool", y, kernel_shape=[4, 4], strides=[4, 4])
    return g.model(g.dense(g.node("Flatten", g.node("Mul", y, y)), 1200, 5))


def levelled_network():
    """A request of several chunks, and a reply of several values."""
    g = Graph([35])
    y = g.dense(g.x, 35, 2)
    return g.model(g.dense(g.node("Mul", y, y), 2, 3))


def read_ledger(path, party, session):
    for line in path.read_text().splitlines():
        kind, *numbers, first, second = line.split(" ")
        yield Event(kind, party, session, *map(int, numbers), *map(bytes.fromhex, (first, second)))


def lanes_at_work(events, kind):
    return len({event.thread for event in events if event.kind == kind})


@pytest.fixture(scope="module")
def ledger(build, tmp_path_factory):
    """Events by kind. The inputs are zeros, which hide no repeated mask."""
    folder = tmp_path_factory.mktemp("secrets")
    onnx.save(cheetah_network(), folder / "cheetah.onnx")
    onnx.save(levelled_network(), folder / "levelled.onnx")
    levelled = {"file": folder / "levelled.onnx", "format": {"weight_bits": 14}} | HE
    pair = Pair(build, folder, folder / "cheetah.onnx", levelled, threads=THREADS)
    daemons = {"model owner": pair.model_owner, "data owner": pair.data_owner}
    events = defaultdict(list)
    for session, link in zip(range(SESSIONS), ("lan", "wan"), strict=True):
        pair.data_owner.configure(link=link)
        paths = {party: folder / f"{party} {session}" for party in daemons}
        for party, daemon in daemons.items():
            daemon.program = build / "tests" / "witness_tandemd"
            daemon.environment["TANDEM_LEDGER"] = str(paths[party])
        with pair:
            for _ in range(2):
                infer(pair, "cheetah", np.zeros((2, 4, 40, 40), np.float32))
                infer(pair, "levelled", np.zeros((2, 35), np.float32))
        for party, path in paths.items():
            for event in read_ledger(path, party, session):
                events[event.kind].append(event)
    return events


def firsts(events):
    return {event.first for event in events}


def seeds_in(blob):
    return [blob[at : at + SEED_BYTES] for at in range(0, len(blob), SEED_BYTES)]


def joint_seeds(ledger):
    """Hashes of a whole draw of the model owner's and one of the data owner's."""
    draws = {(event.party, event.first) for event in ledger["draw"]}
    return {
        event.first
        for event in ledger["hash"]
        if ("model owner", event.second[:SEED_BYTES]) in draws
        and ("data owner", event.second[SEED_BYTES:]) in draws
    }


def public_seeds(ledger):
    """Those that both parties know, in place of uniform polynomials."""
    events = [event for event in ledger["derive"] + ledger["read"] if event.use == PUBLIC]
    return [seed for event in events for seed in seeds_in(event.second)] + [*joint_seeds(ledger)]


def assert_disjoint(events, key):
    spans = defaultdict(list)
    for event in events:
        spans[key(event)].append(event)
    for group in spans.values():
        for a, b in pairwise(sorted(group, key=lambda event: event.start)):
            assert a.start + a.count <= b.start, f"used twice: {a}, {b}"


def assert_fair_bits(rows):
    """In each column and in all, to seven standard deviations."""
    bits = np.unpackbits(np.array([np.frombuffer(row, np.uint8) for row in rows]), axis=1)
    assert np.abs(bits.mean(0) - 0.5).max() < 3.5 / np.sqrt(len(bits))
    assert abs(bits.mean() - 0.5) < 3.5 / np.sqrt(bits.size)


def test_the_ledger_covers_several_lanes_and_every_kind_of_secret(ledger):
    for session in range(SESSIONS):
        for party in ("model owner", "data owner"):
            events = [e for e in ledger["send"] if (e.party, e.session) == (party, session)]
            assert lanes_at_work(events, "send") > 1
    uses = {(event.party, event.use) for event in ledger["read"]}
    assert uses >= {("data owner", use) for use in (MASK, PUBLIC, TERNARY, ERROR, DITHER)}
    assert uses >= {("model owner", use) for use in (TERNARY, ERROR, FLOOD)}
    assert any(event.use == TERNARY and event.stream % 256 for event in ledger["read"])
    assert any(event.use == DITHER and event.stream % 256 for event in ledger["read"])
    assert any(event.start for event in ledger["mask"])
    assert any(event.stream for event in ledger["mask"])  # of a product of matrices
    assert len({event.stream for event in ledger["levelled-flood"]}) > 1  # plaintext moduli


def test_every_secret_seed_is_a_whole_draw_of_its_party_or_comes_from_one(ledger):
    def own(event):
        return (event.party, event.session, event.first)

    sound = {own(event) for event in ledger["draw"] + ledger["hash"]}
    for event in ledger["derive"]:  # in the order in which each party derived them
        assert own(event) in sound, event
        if event.use != PUBLIC:
            sound.add((event.party, event.session, event.second))
    public = set(public_seeds(ledger))
    for event in ledger["read"]:
        assert event.first in public if event.use == UNIFORM else own(event) in sound, event
    seeds = [event.first for event in ledger["draw"] if len(event.first) == SEED_BYTES]
    assert len(set(seeds)) == len(seeds) > 50
    assert_fair_bits(seeds)


def test_no_error_rerandomiser_dither_flood_or_share_is_read_twice(ledger):
    """The secrets that must be expanded more than once have the tests below."""
    keys, masks = firsts(ledger["levelled-key"]), firsts(ledger["mask"])
    floods, hashes = firsts(ledger["levelled-flood"]), firsts(ledger["hash"])
    again = {UNIFORM: set(public_seeds(ledger)), TERNARY: keys, MASK: masks, FLOOD: floods}
    reads = [event for event in ledger["read"] if event.first not in again.get(event.use, ())]
    # A hash is the key of an OT, which its sender and its receiver both expand.
    assert_disjoint(reads, lambda e: (e.first, e.stream, e.first in hashes and e.party))
    assert not firsts(reads) & firsts(e for e in ledger["derive"] if e.use != PUBLIC)


def test_no_two_ciphertexts_share_their_uniform_half(ledger):
    seeds = public_seeds(ledger)
    assert len(set(seeds)) == len(seeds) > 100


def test_each_value_of_each_tensor_of_each_run_has_a_mask_of_its_own(ledger):
    assert_disjoint(ledger["mask"], lambda event: event.first)
    assert len(firsts(ledger["mask"])) >= 3 * 2 * SESSIONS


def test_both_parties_choose_the_uniform_halves_of_cheetahs_keys(ledger):
    uniform = firsts(event for event in ledger["read"] if event.use == UNIFORM)
    assert len(joint_seeds(ledger) & uniform) == len(firsts(ledger["key"])) >= SESSIONS


@pytest.mark.parametrize("kind", ["key", "levelled-key"])
def test_each_session_has_new_keys_whose_seeds_serve_nothing_else(ledger, kind):
    keys = firsts(ledger[kind])
    assert {event.session for event in ledger[kind]} == set(range(SESSIONS))
    assert len(keys) == len({(e.session, e.stream, e.first) for e in ledger[kind]})
    readers = [event for event in ledger["read"] + ledger["derive"] if event.first in keys]
    assert {(event.party, event.use) for event in readers} == {("data owner", TERNARY)}


def test_each_result_under_he_has_a_flood_of_its_own_which_only_its_limbs_share(ledger):
    limbs = {event.first: event.start for event in ledger["levelled-flood"]}
    assert len(limbs) == len(ledger["levelled-flood"])
    reads = Counter(
        (event.first, event.stream)
        for event in ledger["read"]
        if event.use == FLOOD and event.first in limbs
    )
    assert {seed for seed, _ in reads} == set(limbs)
    assert all(count == limbs[seed] for (seed, _), count in reads.items())


def test_delta_and_the_first_choice_bits_are_whole_draws(ledger):
    draws = firsts(ledger["draw"])
    with_low_bit = {bytes([draw[0] | 1]) + draw[1:] for draw in draws}
    deltas, choices = firsts(ledger["extension"]), {e.second for e in ledger["extension"]}
    assert len(deltas) == len(choices) == 2 * SESSIONS
    assert deltas <= with_low_bit and choices <= draws


def test_each_base_ot_has_a_whole_scalar_of_its_own(ledger):
    scalars = firsts(ledger["scalar"])
    assert len(scalars) == (1 + 128) * 2 * SESSIONS
    assert_fair_bits(scalars)


def test_each_direction_of_each_lane_and_of_their_root_draws_three_aes_keys(ledger):
    keys = firsts(ledger["aes-key"])
    lanes = THREADS + 1  # one is for brief runs
    assert len(keys) == 3 * 2 * (lanes + 1) * SESSIONS
    assert all(any(key in draw for draw in firsts(ledger["draw"])) for key in keys)


def test_each_output_has_a_salted_key_of_128_bits(ledger):
    inputs = {event.second for event in ledger["hash"] if len(event.second) <= 32}
    assert len({key[:16] for key in inputs}) == len({key[16:] for key in inputs}) == 4 * SESSIONS
    bits = np.unpackbits([np.frombuffer(key, np.uint8) for key in inputs], axis=1)
    assert bits.any(0).sum() > 256 - 16  # one is expected to be 0 in all eight


def test_no_pads_or_choice_bits_repeat_in_any_lane_direction_or_session(ledger):
    pads = [blob for event in ledger["send"] for blob in (event.first, event.second)]
    words = np.frombuffer(b"".join(pads), "V16")
    assert len(np.unique(words)) == len(words) > 10_000
    assert_fair_bits(pads)
    choices = [event.second for event in ledger["receive"]]
    assert len(set(choices)) == len(choices) == len(ledger["send"])
    assert_fair_bits(choices)


# ---- Generation ----


@pytest.fixture(scope="module")
def chat_ledger(build, tmp_path_factory):
    """Of two conversations with equal tokens, whose later turns go back to slots 16 and 0."""
    folder = tmp_path_factory.mktemp("chat")
    model = make(folder / "m", layers=1, width=8, heads=2, key_heads=1, inner=8, vocabulary=9)
    pair = Pair(build, folder, {"file": model})
    daemons = {"model owner": pair.model_owner, "data owner": pair.data_owner}
    for party, daemon in daemons.items():
        daemon.program = build / "tests" / "witness_tandemd"
        daemon.environment["TANDEM_LEDGER"] = str(folder / party)
    with pair, Client(pair.api) as client:
        options = {"max_tokens": 3, "temperature": 1, "ignore_end": True}
        first = client.generate("m", [0] * 16, conversation="new", **options)
        for prompt, cached in ([0] * 20, 16), ([1], 0):
            turn = client.generate("m", prompt, conversation=first.conversation, **options)
            assert turn.cached_tokens == cached
        assert client.generate("m", [0], conversation="new", **options).conversation
    events = defaultdict(list)
    for party in daemons:
        for event in read_ledger(folder / party, party, 0):
            events[event.kind].append(event)
    return events, bytes.fromhex(first.conversation)


def test_no_word_of_a_rows_mask_is_used_twice_even_after_going_back(chat_ledger):
    events = chat_ledger[0]["row-mask"]
    words = np.frombuffer(b"".join(event.second for event in events), "V8")
    assert len(np.unique(words)) == len(words) > 5000
    assert_fair_bits([word.tobytes() for word in words])
    drawn = {(e.party, seed) for e in chat_ledger[0]["draw"] for seed in seeds_in(e.first)}
    used = {(event.party, event.first) for event in events}
    assert used <= drawn and len(used) == 2 * 4 * 18


def test_each_row_of_each_layers_input_has_a_mask_of_its_own(chat_ledger):
    events, _ = chat_ledger
    assert_disjoint(events["mask"], lambda event: event.first)
    parents = {event.second: event.first for event in events["derive"]}
    assert {parents.get(seed, seed) for seed in firsts(events["mask"])} <= firsts(events["draw"])


def test_the_model_owner_draws_each_tokens_noise_and_the_daemon_each_id(chat_ledger):
    events, conversation = chat_ledger
    noise = [e for e in events["read"] if (e.stream, e.count) == (0, 256 * 8)]
    evaluators = {(event.party, event.thread) for event in events["row-mask"]}
    noise = [event for event in noise if (event.party, event.thread) in evaluators]
    draws = {(event.party, event.first) for event in events["draw"]}
    assert len(firsts(noise)) == len(noise) == 4 * 3
    assert {("model owner", event.first) for event in noise} <= draws
    assert ("data owner", conversation) in draws
