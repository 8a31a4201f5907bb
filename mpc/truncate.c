#include "mpc/truncate.h"

td_status td_truncate(td_party *me, const td_circuit *circuit, td_plane *material,
                      const uint64_t *in, uint64_t *out, size_t count, const td_plane **flags) {
    return TD_DISPATCH(td_truncate)(me, circuit, material, in, out, count, flags);
}

td_status td_maximum(td_party *me, const td_circuit *circuit, td_plane *material, const uint64_t *a,
                     const uint64_t *b, uint64_t *out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = a[i] - b[i];
    const td_plane *flags;
    TD_TRY(td_truncate(me, circuit, material, out, out, count, &flags));
    for (size_t i = 0; i < count; i++)
        out[i] += b[i];
    return TD_OK;
}
