/* The circuit that truncates, rectifies and guards additive shares, as a list of gates with the
 * flight in which each speaks. mpc/truncate.h runs it.
 *
 * All of it is carries of the sum of the two shares. Where a gate has a sender and a chooser, the
 * values are cut in two halves and each party sends on one, so both always have work and every
 * flight is an exchange of equal sizes. */
#ifndef TD_MPC_CIRCUIT_H
#define TD_MPC_CIRCUIT_H

#include "mpc/material.h"

typedef enum {
    /* Leaves of 3 bits in a chain, each taking the last one's carry as a fourth choice, with the
     * roles swapping at each so that it costs one flight. Fewest OTs and bytes. */
    TD_CIRCUIT_RIPPLE,
    /* All leaves at once, then a tree of AND gates. Fewest flights. */
    TD_CIRCUIT_TREE,
} td_circuit_shape;

/* A slow link is worth the larger LPN set, which sends less. */
TD_SHARED uint32_t td_circuit_lpn_set(td_circuit_shape shape) {
    return shape == TD_CIRCUIT_TREE;
}

/* Inputs are in [-2^(shift + magnitude), 2^(shift + magnitude)). With a guard they are shared mod
 * 2^(shift + magnitude + 1 + guard_bits), and all other values of that ring are flagged. */
typedef struct {
    uint32_t ring_bits; /* of the result */
    uint32_t shift, magnitude_bits, guard_bits;
    bool relu;
    bool fast; /* skip the dropped bits' carry: one party rounds its share up, the other down */
    td_circuit_shape shape;
    bool step; /* gives 1 for an input of 0 or more, else 0; no shift, relu or guard */
} td_truncation;

typedef enum {
    TD_GATE_LEAF,  /* a table of carries, by a leaf OT; chooses in `flight` and answers in the next
                    */
    TD_GATE_MERGE, /* (out, out + 1) = (high generate ^ high propagate & low generate, both
                      propagate) */
    TD_GATE_ADD_BIT, /* narrow += the carry out of the dropped bits, or a step's result */
    TD_GATE_SELECT,  /* narrow = 0 where the value is negative */
    TD_GATE_WIDEN,   /* the high bits, from the two shares' top bits */
    TD_GATE_GUARD,   /* flags += the carry out of the range's bits */
} td_gate_kind;

#define TD_NO_WIRE UINT32_MAX

/* Wires hold XOR shares of a bit. A leaf's second output is its `propagate` bit if it has no carry
 * in and `propagates`; else the carry into its last bit. */
typedef struct {
    td_gate_kind kind;
    uint32_t flight;
    uint32_t first_bit, bits; /* of a leaf */
    bool propagates;
    uint32_t half;          /* in which the model owner is the sender */
    uint32_t in, high, out; /* wires */
    td_supply supply;       /* for one block in each half */
} td_circuit_gate;

#define TD_MAX_GATES 64

typedef struct {
    td_truncation spec;
    uint32_t dropped;        /* bits below `narrow` that the circuit sees: 0 with fast rounding */
    uint32_t width, narrow;  /* bits that it reads, and that it keeps before widening */
    uint32_t sign, top;      /* wires: the carries into the sign bit and the first guard bit */
    uint32_t wires, flights; /* counts */
    uint32_t gate_count;
    td_circuit_gate gates[TD_MAX_GATES];
} td_circuit;

/* Needs shift + magnitude_bits + 1 + max(guard_bits, 1) <= 64, and magnitude_bits + (relu ? 2 : 3)
 * <= ring_bits; a step, only 1 <= magnitude_bits <= 63 and 2 <= ring_bits. */
void td_circuit_build(td_circuit *circuit, const td_truncation *spec);

/* Blocks in each half for this many values. */
TD_SHARED size_t td_half_blocks(size_t count) {
    return td_ceil_div(count, 2 * (size_t)TD_BLOCK_VALUES);
}

/* The material for `count` values: one supply a gate. Returns its size in planes. */
size_t td_circuit_supplies(const td_circuit *circuit, size_t count, td_supply *supplies);

/* Planes that a gate sends in a flight, for one block in each half. */
size_t td_gate_message_planes(const td_circuit_gate *gate, uint32_t flight);
size_t td_flight_planes(const td_circuit *circuit, uint32_t flight); /* of all its gates */

#endif
