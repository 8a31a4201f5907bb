#include "mpc/material.h"

#include <string.h>

typedef struct {
    td_square first, second, pads, choices;
} squares;

static td_plane *put(td_plane *planes, td_square *values, uint32_t bits) {
    td_square_transpose(values, bits);
    for (uint32_t i = 0; i < bits; i++)
        *planes++ = values->rows[i];
    return planes;
}

static void send_word(td_ferret *f, td_quad **message, uint32_t bits, squares *s,
                      td_plane *planes) {
    td_ferret_take(f, message, s->first.values, s->second.values);
    put(put(planes, &s->first, bits), &s->second, bits);
}

static void receive_word(td_ferret *f, td_quad **message, uint32_t bits, squares *s,
                         td_plane *planes) {
    td_ferret_take(f, message, s->first.values, s->second.values);
    td_plane choices = {0};
    for (int i = 0; i < 64; i++)
        choices |= s->second.rows[i] << i;
    *put(planes, &s->first, bits) = choices;
}

/* Bit j of a word belongs to the messages that are j mod 2^choices. Its pad is the XOR of bit j of
 * one side of each OT: the side that the message's number names. */
static void send_leaf(td_ferret *f, td_quad **message, const td_supply *supply, squares *s,
                      td_plane *planes) {
    for (uint32_t choice = 0; choice < supply->choices; choice++) {
        uint64_t side0 = TD_TRANSPOSE_MASK(1u << choice), keep = choice ? ~UINT64_C(0) : 0;
        td_ferret_take(f, message, s->first.values, s->second.values);
        for (int i = 0; i < 64; i++)
            s->pads.rows[i] = (s->pads.rows[i] & keep) ^ (s->first.rows[i] & side0) ^
                              (s->second.rows[i] & ~side0);
    }
    put(planes, &s->pads, (uint32_t)td_sender_planes(supply));
}

static void receive_leaf(td_ferret *f, td_quad **message, const td_supply *supply, squares *s,
                         td_plane *planes) {
    td_ferret_take(f, message, s->pads.values, s->choices.values);
    for (uint32_t choice = 1; choice < supply->choices; choice++) {
        td_ferret_take(f, message, s->first.values, s->second.values);
        for (int i = 0; i < 64; i++) {
            s->pads.rows[i] ^= s->first.rows[i];
            s->choices.rows[i] |= s->second.rows[i] << choice;
        }
    }
    for (int i = 0; i < 64; i++) {
        td_plane mine = s->pads.rows[i] >> s->choices.rows[i];
        s->choices.rows[i] <<= supply->bits;
        for (uint32_t bit = 0; bit < supply->bits; bit++)
            s->choices.rows[i] |= (mine >> (bit << supply->choices) & 1) << bit;
    }
    put(planes, &s->choices, (uint32_t)td_receiver_planes(supply));
}

void TD_VARIANT(td_material_fill)(td_ferret *ferret, bool sends, td_quad **message,
                                  const td_supply *supply, td_plane *planes) {
    const td_supply kind = *supply;
    squares s;
    memset(&s, 0, sizeof s);
    for (size_t block = 0; block < kind.blocks; block++) {
        if (kind.choices == 1)
            (sends ? send_word : receive_word)(ferret, message, kind.bits, &s, planes);
        else
            (sends ? send_leaf : receive_leaf)(ferret, message, &kind, &s, planes);
        planes += sends ? td_sender_planes(&kind) : td_receiver_planes(&kind);
    }
    td_wipe(&s, sizeof s);
}
