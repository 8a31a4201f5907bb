/* A session's keys: one set for each set of parameters that its models use, on every device. */
#include <openssl/sha.h>

#include "base/random.h"
#include "engine/cheetah/protocol.h"

/* The seed of the keys' uniform halves. A reply is pseudorandom only if the public key's really is
 * uniform, so the data owner must not choose it. */
static td_status agree_on_seed(td_party *me, td_seed *uniform) {
    td_seed nonces[2];
    TD_TRY(td_random_bytes(&nonces[me->role], sizeof *nonces));
    TD_TRY(td_channel_exchange(me->channel, &nonces[me->role], sizeof *nonces, &nonces[!me->role],
                               sizeof *nonces));
    TD_REQUIRE(SHA256((const uint8_t *)nonces, sizeof nonces, (uint8_t *)uniform), TD_EINTERNAL,
               "OpenSSL cannot hash");
    return TD_OK;
}

static td_status send_keys(td_resident **secrets, td_worker *w, const td_he_params *params,
                           const td_seed *uniform, uint64_t *wire) {
    TD_AUTO(td_seed_wipe) td_seed secret = {{0}};
    TD_AUTO(td_seed_wipe) td_seed errors = {{0}};
    TD_TRY(td_random_bytes(&secret, sizeof secret));
    TD_TRY(td_random_bytes(&errors, sizeof errors));
    td_backend *const *backends = w->devices->backends;
    for (td_place place = 0; place < TD_PLACES; place++)
        if (backends[place])
            TD_TRY(backends[place]->secret_new(backends[place], params, &secret, &secrets[place]));
    td_place best = td_devices_best(w->devices);
    TD_TRY(backends[best]->keys_export(backends[best], secrets[best], &errors, uniform, wire));
    return td_channel_send(w->party.channel, wire, td_he_keys_bytes(&params->c));
}

static td_status add_set(td_cheetah_keys *all, td_worker *w, const td_he_params *params) {
    td_resident **keys = all->of[params->c.set];
    if (keys[TD_ON_CPU] || keys[TD_ON_GPU])
        return TD_OK;
    TD_TRY(td_scratch_reserve(&w->party.scratch, td_he_keys_bytes(&params->c)));
    uint64_t *wire = (uint64_t *)w->party.scratch.bytes;
    td_seed uniform;
    TD_TRY(agree_on_seed(&w->party, &uniform));
    if (w->party.role == TD_DATA_OWNER)
        return send_keys(keys, w, params, &uniform, wire);
    TD_TRY(td_channel_receive(w->party.channel, wire, td_he_keys_bytes(&params->c)));
    for (td_place place = 0; place < TD_PLACES; place++) {
        td_backend *b = w->devices->backends[place];
        if (b)
            TD_TRY(b->keys_import(b, params, &uniform, wire, &keys[place]));
    }
    return TD_OK;
}

td_status td_cheetah_add_keys(void **all, td_worker *w, const td_served *served) {
    const td_cheetah_model *own = served->own;
    if (!*all)
        TD_REQUIRE((*all = calloc(1, sizeof(td_cheetah_keys))), TD_ENOMEM, "out of memory");
    for (size_t i = 0; i < TD_HE_SETS; i++)
        if (own->params[i])
            TD_TRY(add_set(*all, w, own->params[i]));
    return TD_OK;
}

void td_cheetah_free_keys(void *all) {
    td_cheetah_keys *keys = all;
    for (size_t set = 0; set < TD_COUNT(keys->of); set++)
        for (td_place place = 0; place < TD_PLACES; place++)
            td_resident_free(keys->of[set][place]);
    free(keys);
}

/* Unpacked, and with their uniform halves. */
uint64_t td_cheetah_keys_bytes(const td_served *served) {
    const td_cheetah_model *own = served->own;
    uint64_t sum = 0;
    for (size_t set = 0; set < TD_HE_SETS; set++)
        sum += own->params[set] ? 3 * td_he_keys_bytes(&own->params[set]->c) : 0;
    return sum;
}
