/* Resampling with antialiasing, in the arithmetic of Pillow's Image.resize, whose pixels most
 * models were trained on. */
#ifndef TD_CLIENT_FORMATS_RESIZE_H
#define TD_CLIENT_FORMATS_RESIZE_H

#include "client/formats/picture.h"
#include "models/graph/metadata.h"

/* An axis is scaled to `size` pixels, of which [first, first + count) are kept. */
typedef struct {
    uint64_t size, first;
    uint32_t count;
} td_resize_axis;

/* Works in place, and computes only the pixels that are kept. */
TD_RESULT td_picture_resize(td_picture *picture, td_resize_axis y, td_resize_axis x,
                            td_interpolation interpolation);

#endif
