#include "mpc/circuit.h"

#include <string.h>

enum { LEAF_BITS = 3, MAX_LEAVES = 24 };

/* A wire, or a (generate, propagate) pair of them, and the first flight that can use it. */
typedef struct {
    uint32_t wire, ready;
} signal;

static const signal nothing = {TD_NO_WIRE, 0};

static td_circuit_gate *add_gate(td_circuit *c, td_gate_kind kind, uint32_t flight,
                                 td_supply supply) {
    td_circuit_gate *gate = &c->gates[c->gate_count++];
    *gate = (td_circuit_gate){.kind = kind, .flight = flight, .in = TD_NO_WIRE, .supply = supply};
    if (kind == TD_GATE_LEAF || kind == TD_GATE_MERGE) {
        gate->out = c->wires;
        c->wires += supply.bits;
    }
    c->flights = TD_MAX(c->flights, flight + (kind == TD_GATE_LEAF ? 2 : 1));
    return gate;
}

/* A chained leaf's chooser made the last table, so it knows its share of the carry a flight early.
 */
static signal add_leaf(td_circuit *c, uint32_t first_bit, uint32_t bits, signal carry,
                       uint32_t outputs, bool propagates) {
    bool chained = carry.wire != TD_NO_WIRE;
    uint32_t flight = chained ? carry.ready - 1 : 0;
    td_circuit_gate *gate =
        add_gate(c, TD_GATE_LEAF, flight, (td_supply){bits + chained, outputs, 1});
    gate->first_bit = first_bit;
    gate->bits = bits;
    gate->propagates = propagates;
    gate->half = flight % 2;
    gate->in = carry.wire;
    return (signal){gate->out, flight + 2};
}

/* Bits [first, end). With `both`, the last leaf also gives the carry into its last bit. */
static signal add_ripple(td_circuit *c, uint32_t first, uint32_t end, signal carry, bool both) {
    while (first < end) {
        uint32_t left = end - first,
                 bits = TD_MIN(left, (uint32_t)LEAF_BITS + (carry.wire == TD_NO_WIRE));
        if (both && bits == left && bits > 2)
            bits -= 2; /* keep the leaf with two tables small */
        carry = add_leaf(c, first, bits, carry, both && bits == left ? 2 : 1, false);
        first += bits;
    }
    return carry;
}

static signal add_merge(td_circuit *c, signal low, signal high, bool propagates) {
    uint32_t flight = TD_MAX(low.ready, high.ready);
    td_circuit_gate *gate = add_gate(c, TD_GATE_MERGE, flight, (td_supply){1, 1u + propagates, 2});
    gate->in = low.wire;
    gate->high = high.wire;
    return (signal){gate->out, flight + 1};
}

/* The carry out of bits [first, end), by a balanced tree and then a merge with the carry in. */
static signal add_tree(td_circuit *c, uint32_t first, uint32_t end, signal carry) {
    if (first >= end)
        return carry;
    signal nodes[MAX_LEAVES];
    bool open = carry.wire != TD_NO_WIRE; /* whether the lowest node needs its propagate bit */
    size_t count = 0;
    for (uint32_t bits; first < end; first += bits, count++) {
        bool propagates = open || count;
        bits = TD_MIN(end - first, (uint32_t)LEAF_BITS + !propagates);
        nodes[count] = add_leaf(c, first, bits, nothing, 1u + propagates, propagates);
    }
    for (; count > 1; count = (count + 1) / 2)
        for (size_t i = 0; i < count; i += 2)
            nodes[i / 2] =
                i + 1 < count ? add_merge(c, nodes[i], nodes[i + 1], open || i) : nodes[i];
    return open ? add_merge(c, carry, nodes[0], false) : nodes[0];
}

/* The result starts as zero on the whole ring, and the opposite of the sign is added to it. */
static void build_step(td_circuit *c) {
    uint32_t bits = c->spec.magnitude_bits;
    signal sign = c->spec.shape == TD_CIRCUIT_RIPPLE ? add_ripple(c, 0, bits, nothing, false)
                                                     : add_tree(c, 0, bits, nothing);
    c->width = bits + 1;
    c->narrow = c->spec.ring_bits;
    c->sign = sign.wire;
    add_gate(c, TD_GATE_ADD_BIT, sign.ready, (td_supply){1, c->narrow - 1, 1});
}

/* Without ReLU the value comes with an offset that makes it non-negative, so it has no sign. */
void td_circuit_build(td_circuit *c, const td_truncation *spec) {
    memset(c, 0, sizeof *c);
    c->spec = *spec;
    if (spec->step) {
        build_step(c);
        return;
    }
    c->dropped = spec->fast ? 0 : spec->shift;
    c->narrow = spec->magnitude_bits + (spec->relu ? 1 : 2);
    uint32_t sign_bit = c->dropped + spec->magnitude_bits;
    uint32_t last = spec->guard_bits ? sign_bit + 1 : spec->relu ? sign_bit : c->dropped;
    c->width = TD_MAX(last + spec->guard_bits, c->dropped + c->narrow);

    signal low, sign, top;
    if (spec->shape == TD_CIRCUIT_RIPPLE) {
        bool both = spec->relu && spec->guard_bits;
        low = add_ripple(c, 0, c->dropped, nothing, false);
        top = add_ripple(c, c->dropped, last, low, both);
        sign = (signal){top.wire + both, top.ready};
    } else {
        uint32_t middle = spec->relu ? sign_bit : last;
        low = add_tree(c, 0, c->dropped, nothing);
        sign = add_tree(c, c->dropped, middle, low);
        top = add_tree(c, middle, last, sign);
    }
    c->sign = sign.wire;
    c->top = top.wire;

    uint32_t flight = 0;
    if (c->dropped) {
        add_gate(c, TD_GATE_ADD_BIT, low.ready, (td_supply){1, c->narrow - 1, 1})->in = low.wire;
        flight = low.ready + 1;
    }
    if (spec->relu) {
        flight = TD_MAX(flight, sign.ready);
        add_gate(c, TD_GATE_SELECT, flight++, (td_supply){1, c->narrow, 2});
    }
    add_gate(c, TD_GATE_WIDEN, flight, (td_supply){1, spec->ring_bits - c->narrow, 1})->half = 1;
    if (spec->guard_bits > 1)
        add_gate(c, TD_GATE_GUARD, top.ready, (td_supply){1, spec->guard_bits - 1, 1})->in =
            top.wire;
}

size_t td_circuit_supplies(const td_circuit *c, size_t count, td_supply *supplies) {
    size_t planes = 0;
    for (uint32_t i = 0; i < c->gate_count; i++) {
        supplies[i] = c->gates[i].supply;
        supplies[i].blocks *= td_half_blocks(count);
        planes += td_supply_planes(&supplies[i]);
    }
    return planes;
}

size_t td_gate_message_planes(const td_circuit_gate *gate, uint32_t flight) {
    const td_supply *s = &gate->supply;
    if (gate->kind != TD_GATE_LEAF)
        return flight == gate->flight ? s->blocks * (s->bits + 1) : 0;
    if (flight == gate->flight)
        return s->choices;
    return flight == gate->flight + 1 ? td_sender_planes(s) - s->bits : 0;
}

size_t td_flight_planes(const td_circuit *c, uint32_t flight) {
    size_t planes = 0;
    for (uint32_t i = 0; i < c->gate_count; i++)
        planes += td_gate_message_planes(&c->gates[i], flight);
    return planes;
}
