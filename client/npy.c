#include "client/npy.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"

static const uint8_t magic[] = {0x93, 'N', 'U', 'M', 'P', 'Y'};

typedef struct {
    const uint8_t *at, *end;
} cursor;

typedef struct {
    td_element element;
    bool big_endian, fortran_order;
    td_dims shape;
} header;

bool td_npy_recognise(const uint8_t *bytes, size_t len_bytes) {
    return len_bytes >= sizeof magic && !memcmp(bytes, magic, sizeof magic);
}

/* ---- The header: a Python dictionary literal with three keys ---- */

static td_status damaged(void) {
    return td_fail(TD_EINVAL, "the .npy header is damaged; save the array again with numpy.save");
}

static void skip_spaces(cursor *c) {
    while (c->at < c->end && isspace(*c->at))
        c->at++;
}

static bool take(cursor *c, const char *word) {
    size_t len = strlen(word);
    skip_spaces(c);
    if ((size_t)(c->end - c->at) < len || memcmp(c->at, word, len) != 0)
        return false;
    c->at += len;
    return true;
}

static bool take_string(cursor *c, char *text, size_t cap_bytes) {
    if (!take(c, "'") && !take(c, "\""))
        return false;
    const uint8_t *close = memchr(c->at, c->at[-1], (size_t)(c->end - c->at));
    if (!close || (size_t)(close - c->at) >= cap_bytes)
        return false;
    snprintf(text, cap_bytes, "%.*s", (int)(close - c->at), (const char *)c->at);
    c->at = close + 1;
    return true;
}

static bool take_size(cursor *c, size_t *size) {
    skip_spaces(c);
    const uint8_t *first = c->at;
    for (*size = 0; c->at < c->end && isdigit(*c->at); c->at++)
        if (__builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, *c->at - '0', size))
            return false;
    if (c->at == first)
        return false;
    take(c, "L"); /* Python 2 wrote its long integers so */
    return true;
}

static td_status read_descr(cursor *c, header *h) {
    char descr[32] = "";
    TD_REQUIRE(!take(c, "["), TD_EUNSUPPORTED, "the array has named fields; save plain numbers");
    if (!take_string(c, descr, sizeof descr))
        return damaged();
    h->big_endian = descr[0] == '>';
    h->element = (td_element){descr[1], (uint32_t)(descr[2] - '0')};
    TD_REQUIRE(strlen(descr) == 3 && strchr("<>|=", descr[0]) && td_element_supported(h->element),
               TD_EUNSUPPORTED, "the array's type is '%s'; save floats or integers", descr);
    return TD_OK;
}

static td_status read_order(cursor *c, header *h) {
    h->fortran_order = take(c, "True");
    return h->fortran_order || take(c, "False") ? TD_OK : damaged();
}

static td_status read_shape(cursor *c, header *h) {
    if (!take(c, "("))
        return damaged();
    for (bool more = true; !take(c, ")"); more = take(c, ",")) {
        TD_REQUIRE(h->shape.rank < TD_ARRAY_MAX_RANK, TD_EUNSUPPORTED,
                   "the array has more than %d axes", TD_ARRAY_MAX_RANK);
        if (!more || !take_size(c, &h->shape.dims[h->shape.rank++]))
            return damaged();
    }
    return TD_OK;
}

static td_status read_dictionary(cursor *c, header *h) {
    static const struct {
        const char *key;
        td_status (*read)(cursor *, header *);
    } fields[] = {{"descr", read_descr}, {"fortran_order", read_order}, {"shape", read_shape}};
    unsigned seen = 0;
    if (!take(c, "{"))
        return damaged();
    for (bool more = true; !take(c, "}"); more = take(c, ",")) {
        char key[16];
        if (!more || !take_string(c, key, sizeof key) || !take(c, ":"))
            return damaged();
        size_t i = 0;
        while (i < TD_COUNT(fields) && strcmp(key, fields[i].key) != 0)
            i++;
        if (i == TD_COUNT(fields) || seen >> i & 1)
            return damaged();
        seen |= 1u << i;
        TD_TRY(fields[i].read(c, h));
    }
    return seen == td_low_mask(TD_COUNT(fields)) ? TD_OK : damaged();
}

/* Leaves the cursor at the first value. */
static td_status read_header(cursor *file, header *h) {
    size_t len_bytes = (size_t)(file->end - file->at);
    TD_REQUIRE(td_npy_recognise(file->at, len_bytes), TD_EINVAL, "not a .npy file");
    TD_REQUIRE(len_bytes >= 12, TD_EINVAL, "the file is cut short in its header");
    unsigned version = file->at[sizeof magic];
    TD_REQUIRE(version >= 1 && version <= 3, TD_EUNSUPPORTED,
               "the .npy version is %u; versions 1 to 3 can be read", version);

    uint32_t text_bytes = 0;
    size_t start = version == 1 ? 10 : 12;
    memcpy(&text_bytes, file->at + 8, start - 8);
    TD_REQUIRE(text_bytes <= len_bytes - start, TD_EINVAL, "the file is cut short in its header");
    cursor text = {file->at + start, file->at + start + text_bytes};
    file->at = text.end;
    return read_dictionary(&text, h);
}

/* ---- Values ---- */

/* Where a column-major file keeps the value whose row-major position is `index`. */
static size_t column_major_position(const td_dims *shape, size_t index) {
    size_t position = 0;
    for (uint32_t axis = shape->rank; axis-- > 0; index /= shape->dims[axis])
        position = position * shape->dims[axis] + index % shape->dims[axis];
    return position;
}

td_status td_npy_parse(const uint8_t *bytes, size_t len_bytes, td_array *array) {
    cursor file = {bytes, bytes + len_bytes};
    header h = {0};
    TD_TRY(read_header(&file, &h));

    char text[TD_DIMS_TEXT_BYTES];
    size_t count = td_dims_count(&h.shape), size = h.element.bytes, needed_bytes;
    size_t held_bytes = (size_t)(file.end - file.at);
    TD_REQUIRE(!__builtin_mul_overflow(count, size, &needed_bytes) && needed_bytes <= held_bytes,
               TD_EINVAL, "the file is cut short: its %zu bytes of values cannot fill the shape %s",
               held_bytes, td_dims_text(&h.shape, text));
    TD_REQUIRE(needed_bytes == held_bytes, TD_EINVAL,
               "%zu bytes follow the array; save one array a file", held_bytes - needed_bytes);

    TD_TRY(td_array_init(array, &h.shape));
    for (size_t i = 0; i < count; i++) {
        size_t position = h.fortran_order ? column_major_position(&h.shape, i) : i;
        uint8_t little[8];
        for (size_t k = 0; k < size; k++)
            little[k] = file.at[position * size + (h.big_endian ? size - 1 - k : k)];
        array->values[i] = td_element_load(h.element, little);
    }
    return TD_OK;
}

td_status td_npy_write(const char *path, const td_array *array, td_element element) {
    char shape[TD_DIMS_TEXT_BYTES], text[TD_DIMS_TEXT_BYTES + 64];
    td_dims_text(&array->shape, shape);
    int text_bytes = snprintf(text, sizeof text,
                              "{'descr': '<%c%u', 'fortran_order': False, 'shape': (%.*s%s), }",
                              element.kind, element.bytes, (int)strlen(shape) - 2, shape + 1,
                              array->shape.rank == 1 ? "," : "");
    size_t start = td_round_up(10 + (size_t)text_bytes + 1, 64);
    size_t count = td_dims_count(&array->shape), len_bytes = start + count * element.bytes;

    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    TD_ALLOC_SECRET(bytes, len_bytes);
    const uint8_t version_and_length[] = {1, 0, (uint8_t)(start - 10),
                                          (uint8_t)((start - 10) >> 8)};
    memset(bytes, ' ', start);
    memcpy(bytes, magic, sizeof magic);
    memcpy(bytes + sizeof magic, version_and_length, sizeof version_and_length);
    memcpy(bytes + 10, text, (size_t)text_bytes);
    bytes[start - 1] = '\n';
    for (size_t i = 0; i < count; i++)
        td_element_store(element, array->values[i], bytes + start + i * element.bytes);
    return td_file_write(path, bytes, len_bytes, 0666);
}
