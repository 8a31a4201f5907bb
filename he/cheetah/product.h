/* The plain ring product's inner kernel. */
#ifndef TD_HE_CHEETAH_PRODUCT_H
#define TD_HE_CHEETAH_PRODUCT_H

#include "base/cpu.h"
#include "base/util.h"

#define TD_PANEL_COLUMNS 32

/* sums[row][column] += the sum over k < depth of weights[row * pitch + k] * panel[k][column], for
 * row < rows and at least column < columns. Rows of `panel` and `sums` have TD_PANEL_COLUMNS. */
typedef void td_panel_product_fn(const int32_t *weights, size_t pitch, size_t rows, size_t depth,
                                 const uint64_t *panel, size_t columns, uint32_t ring_bits,
                                 uint64_t *sums);
TD_DECLARE_VARIANTS(td_panel_product_fn, td_panel_product);

#endif
