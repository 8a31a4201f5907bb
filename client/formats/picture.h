/* PNG and JPEG pictures as 8-bit pixels. */
#ifndef TD_CLIENT_FORMATS_PICTURE_H
#define TD_CLIENT_FORMATS_PICTURE_H

#include "base/memory.h"
#include "base/util.h"

#define TD_PICTURE_MAX_PIXELS (1u << 27)

typedef struct {
    uint32_t width, height, channels; /* 1 channel is grey, 3 are red, green and blue */
    uint8_t *pixels;                  /* [height][width][channels], in secret memory */
} td_picture;

/* Black. Refuses an empty picture and one of more than TD_PICTURE_MAX_PIXELS. */
TD_RESULT td_picture_init(td_picture *picture, uint32_t width, uint32_t height, uint32_t channels);
void td_picture_clear(td_picture *picture);

bool td_picture_recognise(const uint8_t *bytes, size_t len_bytes);

/* Like Pillow's convert("RGB"), looks palettes up, drops alpha, keeps the high byte of 16 bits and
 * applies no colour profile. Turns the picture upright, as its EXIF data says. A large size that
 * the file does not fill is refused before memory is taken for it. */
TD_RESULT td_picture_decode(const uint8_t *bytes, size_t len_bytes, td_picture *picture);

/* Converts in place to 1 or 3 channels. Grey is ITU-R BT.601 luma. */
TD_RESULT td_picture_set_channels(td_picture *picture, uint32_t channels);

#endif
