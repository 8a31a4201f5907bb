/* Which way up a photo is. */
#ifndef TD_CLIENT_FORMATS_EXIF_H
#define TD_CLIENT_FORMATS_EXIF_H

#include "client/formats/picture.h"

/* The Orientation tag, 1 to 8, of EXIF data that starts at its TIFF header. Without a sound one it
 * is 1, upright, as viewers take it. */
unsigned td_exif_orientation(const uint8_t *bytes, size_t len_bytes);

/* Turns or mirrors a picture that was stored with this orientation, so that it is upright. */
TD_RESULT td_picture_turn_upright(td_picture *picture, unsigned orientation);

#endif
