"""Faults that weaken privacy and leave every result right, and the tests that must notice each.

A fault replaces text that stands exactly once in a file. A new secret gets its faults here.
"""

from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    file: str
    edits: dict[str, str]
    test: str  # a C test's source, or pytest's arguments


SECRETS = "tests/system/test_secrets.py"
KNOWN_ANSWERS = "tests/mpc/test_ot_known_answers.py"
CONSTANT_TIME = "tests/system/test_constant_time.py -k nonlinear-avx2"
OT = "tests/mpc/test_ot.c"
NONLINEAR = "tests/mpc/test_nonlinear.c"
NOISE = "tests/he/test_he_noise.c"
NOISY = "tests/engine/test_noisy.c"
LAYERS = "tests/he/test_he_layers.c"
NETWORK = "tests/engine/test_network.c"
MATMUL = "tests/engine/test_matmul.c"
LOOKUP = "tests/mpc/test_lookup.c"
PRIVACY = "tests/engine/test_privacy.c"
PEER = "tests/daemon/test_peer_offers.c"

DRAW_SEED = "TD_TRY(td_random_bytes(&seed, sizeof seed));"
DRAW_MASK = "td_matmul_operand_count(w->shape, 1) * sizeof *w->mask);"
DRAW_PIECE = "return td_random_bytes(&c->seed, sizeof c->seed);"

CHEETAH = [
    Fault(
        "the BFV secret comes from a seed of zeros",
        "engine/cheetah/keys.c",
        {"TD_TRY(td_random_bytes(&secret, sizeof secret));": ""},
        SECRETS,
    ),
    Fault(
        "the keys' errors come from the secret's seed",
        "engine/cheetah/keys.c",
        {"TD_TRY(td_random_bytes(&errors, sizeof errors));": "errors = secret;"},
        SECRETS,
    ),
    Fault(
        "the model owner's re-randomisers come from a seed of zeros",
        "engine/cheetah/pieces.c",
        {DRAW_PIECE: f"return w->party.role == TD_MODEL_OWNER ? TD_OK : {DRAW_PIECE[7:]}"},
        SECRETS,
    ),
    Fault(
        "a piece's seed has 64 random bits",
        "engine/cheetah/pieces.c",
        {DRAW_PIECE: "return td_random_bytes(&c->seed, 8);"},
        SECRETS,
    ),
    Fault(
        "all tensors have one mask",
        "engine/cheetah/protocol.h",
        {"td_seed_derive(&own->mask, tensor)": "td_seed_derive(&own->mask, 0)"},
        SECRETS,
    ),
    Fault(
        "all runs have one mask",
        "engine/cheetah/protocol.c",
        {
            "return td_random_bytes(&own->mask, sizeof own->mask);": "static td_seed kept;"
            "if (!*(uint64_t *)&kept) TD_TRY(td_random_bytes(&kept, sizeof kept));"
            "own->mask = kept; return TD_OK;"
        },
        SECRETS,
    ),
    Fault(
        "all results have one re-randomiser",
        "he/cheetah/apply.c",
        {"rerandomise(w, result, ciphertext": "rerandomise(w, 0, ciphertext"},
        LAYERS,
    ),
    Fault(
        "all results have one error in their re-randomiser",
        "he/cheetah/apply.c",
        {"TD_STREAM_ERROR, result, errors": "TD_STREAM_ERROR, 0, errors"},
        SECRETS,
    ),
    Fault(
        "results are not re-randomised",
        "he/cheetah/apply.c",
        {"td_ntt()->dot(params, l, &dot, 0, n, b, a);": ""},
        NOISE,
    ),
    Fault(
        "the data owner alone chooses the public key's uniform half",
        "engine/cheetah/keys.c",
        {"(const uint8_t *)nonces, sizeof nonces": "(uint8_t *)&nonces[TD_DATA_OWNER], 32"},
        SECRETS,
    ),
    Fault(
        "the model owner's part of that seed is zero",
        "engine/cheetah/keys.c",
        {
            "TD_TRY(td_random_bytes(&nonces[me->role], sizeof *nonces));": (
                "TD_TRY(td_random_bytes(&nonces[me->role], sizeof *nonces));"
                "nonces[TD_MODEL_OWNER] = (td_seed){{0}};"
            )
        },
        SECRETS,
    ),
    Fault(
        "requests are rounded without a dither",
        "he/cheetah/coefficient.h",
        {" - rest - td_u128_low(random, bits))": " - rest - td_u128_low(random, 0 * bits))"},
        NOISE,
    ),
    Fault(
        "all ciphertexts of a request have one dither",
        "he/cheetah/encrypt.c",
        {"TD_STREAM_DITHER, (uint32_t)index)": "TD_STREAM_DITHER, 0)"},
        SECRETS,
    ),
    Fault(
        "a drawn mask leaves the bits above it unmasked",
        "mpc/reshare.c",
        {"(r[i] ^ drawn[i]) & low & (0": "(r[i] ^ (drawn[i] & low)) & (0"},
        NONLINEAR,
    ),
    Fault(
        "spent masks that were drawn from a request are not wiped",
        "mpc/reshare.c",
        {"    td_wipe(drawn, 8 * count);\n": ""},
        NONLINEAR,
    ),
    Fault(
        "a noisy output is opened",
        "engine/cheetah/noisy.c",
        {"TD_REQUIRE(!by_tensor[graph->outputs[i].tensor].noisy,": "TD_REQUIRE(true,"},
        NOISY,
    ),
    Fault(
        "a noisy tensor may be reshared",
        "engine/cheetah/noisy.c",
        {"    case TD_OP_LINEAR:\n": "    case TD_OP_LINEAR: return TAKES_OFF;\n"},
        NOISY,
    ),
    Fault(
        "a run may take noise off wrongly, which would tell of the weights",
        "he/cheetah/noise.h",
        {"TD_STATISTICAL_BITS 40": "TD_STATISTICAL_BITS 10"},
        NOISE,
    ),
    Fault(
        "all ciphertexts of a request have one error",
        "he/cheetah/encrypt.c",
        {"TD_STREAM_ERROR, index, errors": "TD_STREAM_ERROR, 0, errors"},
        SECRETS,
    ),
    Fault(
        "requests have no error",
        "he/cheetah/kernels.simd.c",
        {"(td_v32_load(errors + i) << params->c.log_n)": "td_v32_load(errors + i) * 0"},
        NOISE,
    ),
    Fault(
        "the keys have no error",
        "he/cheetah/keys.c",
        {"td_mod_finish(b[i], prime->p) + prime->p - as[i]": "prime->p - as[i]"},
        NOISE,
    ),
]

LEVELLED = [
    Fault(
        "the secret of he comes from a seed of zeros",
        "engine/levelled/protocol.c",
        {"TD_TRY(td_random_bytes(&keys->secret, sizeof keys->secret));": ""},
        SECRETS,
    ),
    Fault(
        "the masks and floods of he come from a seed of zeros",
        "engine/levelled/protocol.c",
        {DRAW_SEED: ""},
        SECRETS,
    ),
    Fault(
        "every chunk is encrypted under a seed of zeros",
        "engine/levelled/query.c",
        {f"{DRAW_SEED}\n            fill_slots": "fill_slots"},
        SECRETS,
    ),
    Fault(
        "all values of a reply have one flood",
        "engine/levelled/evaluate.c",
        {"(e->seed, 2 * index + 1)": "(e->seed, 1)"},
        SECRETS,
    ),
    Fault(
        "all values of a reply have one mask on their unused slots",
        "engine/levelled/evaluate.c",
        {"(e->seed, 2 * index)": "(e->seed, 0)"},
        SECRETS,
    ),
    Fault(
        "unused slots are not masked",
        "engine/levelled/evaluate.c",
        {"TD_TRY(mask_unused_slots(e, result, &mask));": ""},
        NETWORK,
    ),
    Fault(
        "the mask on unused slots is narrow",
        "engine/levelled/evaluate.c",
        {"(random[i] * t + ": "((random[i] >> 4) * t + "},
        NETWORK,
    ),
    Fault(
        "a flood under he has no low bits",
        "he/bfv/cpu.c",
        {"(sum[i], random[i], word": "(sum[i], word ? 0 : random[i], word"},
        "tests/he/test_bfv.c",
    ),
    Fault(
        "a reply under he is not re-randomised",
        "he/bfv/encrypt.c",
        {"TD_TRY(encrypt_zero(cts, (const td_bfv_key *)keys, seed, true));": ""},
        NETWORK,
    ),
    Fault(
        "a reply under he is not flooded",
        "he/bfv/encrypt.c",
        {
            "return td_bfv_draw(e, td_bfv_data(e, cts.count, 0, cts.limbs), pass, seed);": (
                "return TD_OK;"
            )
        },
        NETWORK,
    ),
    Fault(
        "a flood under he repeats its words",
        "he/bfv/cpu.c",
        {"(uint32_t)l->item, word), 0,": "(uint32_t)l->item, 0), 0,"},
        SECRETS,
    ),
    Fault(
        "one run under he may use up the 40 bits",
        "engine/levelled/program.h",
        {"TD_RUN_DISTANCE_BITS 60": "TD_RUN_DISTANCE_BITS 40"},
        NETWORK,
    ),
]

OBLIVIOUS_TRANSFER = [
    Fault(
        "an LPN column has 2 entries",
        "mpc/ot/kernels.simd.c",
        {"j < TD_LPN_WEIGHT; j++": "j < 2; j++"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "the LPN matrix repeats",
        "mpc/ot/ferret.c",
        {"f->cursor.rows - f->run.width + f->taken, f->rows": "f->taken, f->rows"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "the LPN set for slow links has too many trees",
        "mpc/ot/lpn_sets.c",
        {"{2800, 17, 10}": "{2801, 17, 10}"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "all lanes start from one base",
        "mpc/ot/pair.c",
        {"td_ferret_take_base(root,": "if (!i) td_ferret_take_base(root,"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "every round has the first one's base",
        "mpc/ot/ferret.c",
        {"*base = f->bases[at.half];": "*base = f->bases[0];"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "all trees of a round have their noise in one place",
        "mpc/ot/ferret.c",
        {" + (size_t)at.tree * at.set.depth;": ";"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "every pass starts from the same tree, and so makes the same OTs",
        "mpc/ot/pair.c",
        {
            "td_ot_cursor_skip(&pair->cursor, runs);": "td_ot_cursor_skip(&pair->cursor, runs);"
            "if (runs) pair->cursor = pass.at;"
        },
        SECRETS,
    ),
    Fault(
        "all trees have one AES key",
        "mpc/ot/ferret.c",
        {"&f->tree_keys, at.trees)": "&f->tree_keys, 0)"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "all pads have one AES key",
        "mpc/ot/ferret.c",
        {"&f->hash_keys, f->cursor.runs++)": "&f->hash_keys, 0)"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "all lanes have the same AES keys",
        "mpc/ot/pair.c",
        {"seed.keys = s->keys[sends][i];": "seed.keys = s->keys[sends][0];"},
        KNOWN_ANSWERS,
    ),
    Fault(
        "all lanes and sessions have AES keys of zero",
        "mpc/ot/pair.c",
        {"TD_TRY(td_random_bytes(s.keys[1], key_bytes));": ""},
        SECRETS,
    ),
    Fault(
        "the base OTs' scalars have 40 bits",
        "mpc/ot/base_ot.c",
        {"BN_priv_rand_range(scalar, EC_GROUP_get0_order(c->group))": "BN_rand(scalar, 40, 0, 0)"},
        SECRETS,
    ),
    Fault(
        "delta has 16 secret bits",
        "mpc/ot/iknp.c",
        {"(*delta)[0] |= 1;": "*delta = (td_block){((*delta)[0] & 0x1ffff) | 1, 0};"},
        SECRETS,
    ),
    Fault(
        "half of the first choice bits are zero",
        "mpc/ot/iknp.c",
        {"(choices, 8 * words)": "(choices, 4 * words)"},
        SECRETS,
    ),
    Fault(
        "all base OTs have one scalar",
        "mpc/ot/base_ot.c",
        {"CURVE_TRY(BN_priv_rand_range(": "CURVE_TRY(!BN_is_zero(scalar) || BN_priv_rand_range("},
        OT,
    ),
    Fault(
        "a base OT's choice steers a branch",
        "mpc/ot/base_ot.c",
        {"    td_wipe(options, sizeof options);": "if (choice) td_wipe(options, sizeof options);"},
        CONSTANT_TIME,
    ),
]

EVALUATION = [
    Fault(
        "the triples' second factors come from a seed of zeros",
        "mpc/multiply.c",
        {DRAW_SEED: ""},
        SECRETS,
    ),
    Fault(
        "all blocks of triples have one second factor",
        "mpc/multiply.c",
        {"td_random_stream(&seed, i, 0": "td_random_stream(&seed, 0, 0"},
        SECRETS,
    ),
    Fault(
        "all OTs of a supply are its first block's",
        "mpc/material.simd.c",
        {
            "        planes += sends ?": "size_t n = sends ? td_sender_planes(&kind) : "
            "td_receiver_planes(&kind); if (block) memcpy(planes, planes - n, n * sizeof *planes);"
            "planes += sends ?"
        },
        PRIVACY,
    ),
    Fault(
        "outputs travel unencrypted, in range or not",
        "mpc/guard.c",
        {"i < words; i++)\n        message[i] ^=": "i < TAG_WORDS; i++) message[i] ^="},
        NONLINEAR,
    ),
    Fault(
        "an output's key has 32 bits",
        "mpc/guard.c",
        {"bit < 64; bit++": "bit < 16; bit++"},
        SECRETS,
    ),
    Fault(
        "an output's key has no salt",
        "mpc/guard.c",
        {"memcpy(key + 2, offsets, 2 * sizeof *key);": "key[2] = key[3] = 0;"},
        SECRETS,
    ),
    Fault(
        "the guard's carry is sent without pads",
        "mpc/truncate.simd.c",
        {
            "        if (message)\n": "if (message && "
            "g->kind == TD_GATE_GUARD) memset(material, 0, (sends + receives) * s->all * 64);"
            "if (message)"
        },
        NONLINEAR,
    ),
    Fault(
        "the carry out of one bit is sent without pads",
        "mpc/truncate.simd.c",
        {
            "        if (message)\n": "if (message && "
            "g->kind == TD_GATE_CARRY) memset(material, 0, (sends + receives) * s->all * 64);"
            "if (message)"
        },
        NONLINEAR,
    ),
    Fault(
        "a layer's noise is taken off without pads",
        "mpc/truncate.simd.c",
        {
            "        if (message)\n": "if (message && "
            "g->kind == TD_GATE_BOTH) memset(material, 0, (sends + receives) * s->all * 64);"
            "if (message)"
        },
        NONLINEAR,
    ),
    Fault(
        "all waves of a slice spend the same OTs",
        "mpc/truncate.simd.c",
        {"sends * s->before,": "0,", "+ receives * s->before,": ","},
        NONLINEAR,
    ),
    Fault(
        "spent material is not wiped",
        "mpc/truncate.simd.c",
        {"td_wipe(at.receiver, receives * s->half_blocks * sizeof *material);": ";"},
        PRIVACY,
    ),
    Fault(
        "the retired peer protocol is accepted",
        "daemon/session/version.h",
        {"TD_OLDEST_PROTOCOL_VERSION 3": "TD_OLDEST_PROTOCOL_VERSION 2"},
        PEER,
    ),
]

TRIPLES = "engine/cheetah/matmul.c"
LOOKUP_FLIGHT = "        if (flight >= c->index_bits)\n"


def without_pads(kind: str) -> dict[str, str]:
    clear = "memset(at.sender, 0, (sends + receives) * 64);"
    return {LOOKUP_FLIGHT: f"if (g->kind == TD_LOOKUP_{kind}) {clear} {LOOKUP_FLIGHT}"}


TRANSFORMERS = [
    Fault("the model owner's matrix masks have a seed of zeros", TRIPLES, {DRAW_SEED: ""}, MATMUL),
    Fault(
        "the model owner's matrix masks have a seed of 64 bits",
        TRIPLES,
        {DRAW_SEED: "TD_TRY(td_random_bytes(&seed, 8));"},
        SECRETS,
    ),
    Fault(
        "the data owner's matrix masks have a seed of zeros",
        TRIPLES,
        {"TD_TRY(td_random_bytes(&r.seed, sizeof r.seed));": ""},
        MATMUL,
    ),
    Fault(
        "two words of a matrix mask have four bits",
        TRIPLES,
        {DRAW_MASK: f"{DRAW_MASK} w->mask[0] &= 15; w->mask[1] &= 15;"},
        MATMUL,
    ),
    Fault(
        "two vectors of a matrix have one mask",
        TRIPLES,
        {DRAW_MASK: f"{DRAW_MASK} memcpy(w->mask + w->shape.inner, w->mask, 8 * w->shape.inner);"},
        MATMUL,
    ),
    Fault(
        "spent matrix masks are not wiped",
        "mpc/matmul.c",
        {"td_wipe(in->masks[which], counts[which] * sizeof **in->masks);": ";"},
        MATMUL,
    ),
    Fault(
        "what a lane made matrix masks from is not wiped",
        TRIPLES,
        {"td_wipe(w->share.values, w->room_bytes);": ";"},
        MATMUL,
    ),
    Fault(
        "a product of matrices skips the zeros of a share",
        "models/graph/matrix.simd.c",
        {"sums[c] += x[k] * panel[k][c];": "if (x[k]) sums[c] += x[k] * panel[k][c];"},
        CONSTANT_TIME.replace("nonlinear", "matrices"),
    ),
    Fault(
        "a token's id steers an address",
        "models/graph/values.c",
        {"*tensor++ = ((choice ^ index) - 1) >> 63;": "*tensor++ = ring[index % count];"},
        CONSTANT_TIME.replace("nonlinear", "matrices"),
    ),
    *(
        Fault(
            f"a look-up's {name} sent without pads", "mpc/lookup.simd.c", without_pads(kind), LOOKUP
        )
        for kind, name in {
            "CARRY": "carries are",
            "DOUBLE": "one-hot vector is",
            "HALVE": "entries are",
            "ADD_BIT": "result is",
            "WIDEN": "top bits are",
        }.items()
    ),
    Fault(
        "a look-up's spent material is not wiped",
        "mpc/lookup.simd.c",
        {"td_wipe(at.sender, (sends + receives) * sizeof *material);": ";"},
        LOOKUP,
    ),
]

SERVICE = [
    Fault(
        "samples that a run leaves out are opened too",
        "engine/cheetah/reveal.c",
        {"run->samples, plan->output_count": "plan->key.batch, plan->output_count"},
        PRIVACY,
    ),
    Fault(
        "the material of samples that a run leaves out is not wiped",
        "engine/cheetah/protocol.c",
        {"run->samples == run->plan->key.batch": "true"},
        PRIVACY,
    ),
    Fault(
        "a run evaluates more samples than were paid for",
        "engine/pipeline.c",
        {"(!run->sized || batch - left_out == run->run->samples)": "true", "if (!run->sized)": ""},
        "tests/system/test_batching.py -k pays_for",
    ),
    Fault(
        "a revision's key is zeros",
        "daemon/snapshot.c",
        {"TD_TRY(td_revision_key_load(config, snapshot->tls, &key));": ""},
        "tests/system/test_versions.py -k revision",
    ),
]

BLOCK = "engine/generation/block.c"
DRAW_SLOTS = "return td_random_bytes(c->seeds + order.first, order.rows * sizeof *c->seeds);"
ROWS = f"{SECRETS} -k rows_mask"

GENERATION = [
    Fault("the rows' masks have seeds of zeros", BLOCK, {DRAW_SLOTS: "return TD_OK;"}, ROWS),
    Fault(
        "a row mask is reused when a conversation goes back",
        BLOCK,
        {DRAW_SLOTS: f"if (*(uint64_t *)&c->seeds[order.first]) return TD_OK; {DRAW_SLOTS}"},
        ROWS,
    ),
    Fault(
        "a row mask is reused by the next row",
        "engine/generation/conversation.c",
        {"&c->seeds[slot]": "&c->seeds[slot & ~1u]"},
        ROWS,
    ),
    Fault(
        "a row mask is reused by a product's other operand",
        "engine/generation/conversation.c",
        {"2 * (uint64_t)product + operand": "product + 0 * operand"},
        ROWS,
    ),
    Fault(
        "the masks of a block's layers have a seed of zeros",
        BLOCK,
        {"TD_TRY(td_random_bytes(&b->seed, sizeof b->seed));": ""},
        f"{SECRETS} -k layers_input",
    ),
    Fault(
        "a pass that was broken off can be repeated",
        "engine/generation/pass.c",
        {"c->spoiled |= run->evaluations_begun && !whole;": ""},
        "tests/engine/test_conversation.c",
    ),
    Fault(
        "the data owner adds the noise of sampling",
        "engine/generation/shares.c",
        {"party_of(m)->role == TD_MODEL_OWNER &&": "party_of(m)->role == TD_DATA_OWNER &&"},
        f"{SECRETS} -k tokens_noise",
    ),
    Fault(
        "a conversation's id is zeros",
        "daemon/data_owner/conversations.c",
        {"return td_random_bytes(g->id, sizeof g->id);": "return TD_OK;"},
        f"{SECRETS} -k tokens_noise",
    ),
    Fault(
        "a token's id is an index",
        "models/decoder/stages.c",
        {"(uint64_t)(i == token) +": "(i == token ? ones.at[token % size] + 1 : 0) +"},
        "tests/system/test_constant_time.py -k decoder-avx2",
    ),
    Fault(
        "the OTs of a few products are not wiped",
        "mpc/few_products.c",
        {"td_wipe(material, td_supply_planes(&supply) * sizeof *material);": ""},
        "tests/mpc/test_few_products.c",
    ),
]

CLUSTER = [
    Fault(
        "a layer's slices share a seed",
        "engine/devices/slices.c",
        {"td_seed_derive(call->seed, i)": "td_seed_derive(call->seed, 0)"},
        "tests/engine/test_ranks.c",
    ),
    Fault(
        "a worker gets a seed of zeros",
        "engine/cluster/remote.c",
        {"*piece, *seed,": "*piece, (td_seed){{!seed}},"},
        "tests/engine/test_ranks.c",
    ),
]

FAULTS = CHEETAH + LEVELLED + OBLIVIOUS_TRANSFER + EVALUATION + TRANSFORMERS + SERVICE + GENERATION
FAULTS += CLUSTER


def planted(fault: Fault, source: str) -> str:
    for old, new in fault.edits.items():
        if source.count(old) != 1:
            raise LookupError(f"{fault.file} has {old!r} {source.count(old)} times, not once")
        source = source.replace(old, new)
    return source
