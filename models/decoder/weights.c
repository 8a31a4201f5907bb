#include "models/decoder/weights.h"

#include <math.h>

/* Outputs that are read together, which for a transposed matrix is a cache line. */
enum { PANEL = 16 };

static void load_vector(const td_stored_matrix *v, size_t first, size_t count, double *values) {
    if (v->bytes)
        td_elements_load(v->element, v->bytes + first * v->element.bytes, count, values);
}

static void load_rows(const td_stored_matrix *m, size_t first, size_t count, double *rows,
                      size_t pitch) {
    for (size_t o = 0; m->input_step == 1 && o < count; o++)
        load_vector(m, (first + o) * m->output_step, m->inputs, rows + o * pitch);
    double column[PANEL] = {0};
    for (size_t i = 0; m->input_step != 1 && i < m->inputs; i++) {
        load_vector(m, i * m->input_step + first, count, column);
        for (size_t o = 0; o < count; o++)
            rows[o * pitch + i] = column[o];
    }
    td_wipe(column, sizeof column);
}

/* Some outputs of one part: their weights, and after each its bias. */
typedef struct {
    uint32_t part, first, count;
    double *rows;
    size_t pitch;
} panel;

static size_t panel_count(const td_measured_layer *l) {
    size_t count = 0;
    for (uint32_t i = 0; i < (l->recipe.side_by_side ? 1 : l->recipe.part_count); i++)
        count += td_ceil_div(l->recipe.parts[i].times.outputs, PANEL);
    return count;
}

static size_t panel_bytes(const td_measured_layer *l) {
    return PANEL * (l->inputs + (size_t)1) * sizeof(double);
}

static panel load_raw(const td_measured_layer *l, size_t index, double *rows) {
    const td_stored_layer *parts = l->recipe.parts;
    panel p = {.rows = rows, .pitch = l->inputs + (size_t)1};
    for (; index >= td_ceil_div(parts[p.part].times.outputs, PANEL); p.part++) {
        index -= td_ceil_div(parts[p.part].times.outputs, PANEL);
        p.first += parts[p.part].times.outputs;
    }
    const td_stored_layer *part = &parts[p.part];
    uint32_t first = (uint32_t)index * PANEL;
    p.first += first;
    p.count = TD_MIN(part->times.outputs - first, (uint32_t)PANEL);
    for (size_t o = 0; o < p.count; o++) {
        rows[o * p.pitch + l->inputs] = 0;
        load_vector(&part->plus, first + o, 1, &rows[o * p.pitch + l->inputs]);
    }
    for (size_t at = 0; at < l->inputs; at += part++->times.inputs)
        load_rows(&part->times, first, p.count, rows + at, p.pitch);
    return p;
}

static panel load(const td_measured_layer *l, size_t index, double *rows) {
    panel p = load_raw(l, index, rows);
    for (double *row = rows; row < rows + p.count * p.pitch; row += p.pitch) {
        for (size_t i = 0; l->means && i <= l->inputs; i++)
            row[i] -= l->means[i];
        double shifted = 0;
        for (size_t i = 0; l->shifts && i < l->inputs; i++)
            shifted += row[i] * l->shifts[i];
        for (size_t i = 0; l->gains && i < l->inputs; i++)
            row[i] *= l->gains[i];
        row[l->inputs] += shifted;
    }
    return p;
}

static td_status find_means(td_measured_layer *l) {
    TD_AUTO(td_secret_drop) double *rows = NULL;
    TD_ALLOC_SECRET(rows, panel_bytes(l) / sizeof *rows);
    TD_ALLOC_SECRET(l->means, l->inputs + 1);
    for (size_t index = 0; index < panel_count(l); index++) {
        panel p = load_raw(l, index, rows);
        for (size_t o = 0; o < p.count; o++)
            for (size_t i = 0; i < p.pitch; i++)
                l->means[i] += rows[o * p.pitch + i];
    }
    for (size_t i = 0; i <= l->inputs; i++)
        l->means[i] /= l->outputs;
    return TD_OK;
}

static void measure_panel(void *context, size_t index, void *scratch) {
    const td_measured_layer *l = context;
    const double *bounds = l->recipe.input_bounds;
    panel p = load(l, index, scratch);
    for (size_t o = 0; o < p.count; o++) {
        const double *row = p.rows + o * p.pitch;
        double squares = 0, largest = 0, reach = 0;
        for (size_t i = 0; i < l->inputs; i++) {
            double size = fabs(row[i]);
            squares += size * size;
            largest = TD_MAX(largest, size);
            reach += bounds ? size * bounds[i] : 0;
        }
        l->sizes[p.first + o] = (td_output_sizes){sqrt(squares), largest, reach, row[l->inputs]};
    }
}

td_status td_layer_measure(td_measured_layer *l, const td_layer_recipe *recipe,
                           td_workers *workers) {
    l->recipe = *recipe;
    for (uint32_t i = 0; i < recipe->part_count; i++) {
        l->inputs += !i || recipe->side_by_side ? recipe->parts[i].times.inputs : 0;
        l->outputs += !i || !recipe->side_by_side ? recipe->parts[i].times.outputs : 0;
    }
    if (recipe->centres)
        TD_TRY(find_means(l));
    if (recipe->norm)
        TD_ALLOC_SECRET(l->gains, l->inputs);
    if (recipe->norm && recipe->norm->plus.bytes)
        TD_ALLOC_SECRET(l->shifts, l->inputs);
    if (recipe->norm) {
        load_vector(&recipe->norm->times, 0, l->inputs, l->gains);
        load_vector(&recipe->norm->plus, 0, l->inputs, l->shifts);
    }
    TD_ALLOC_SECRET(l->sizes, l->outputs);
    TD_AUTO(td_scratch_clear) td_scratch own = {0};
    TD_TRY(td_workers_run(workers, &own, panel_bytes(l), panel_count(l), measure_panel, l));
    for (const td_output_sizes *s = l->sizes; s < l->sizes + l->outputs; s++)
        TD_REQUIRE(s->length < 0x1p40 && fabs(s->bias) < 0x1p40, TD_EINVAL,
                   "a weight or bias is NaN, infinite or huge; export the model again");
    return TD_OK;
}

void td_measured_layer_clear(td_measured_layer *l) {
    td_secret_free(l->means);
    td_secret_free(l->gains);
    td_secret_free(l->shifts);
    td_secret_free(l->sizes);
    *l = (td_measured_layer){0};
}

typedef struct {
    const td_measured_layer *layer;
    const double *scales;
    double input_scale;
    td_dense *dense;
} rounding;

static void round_panel(void *context, size_t index, void *scratch) {
    const rounding *r = context;
    const size_t inputs = r->layer->inputs;
    panel p = load(r->layer, index, scratch);
    const double scale = r->scales[p.part];
    for (size_t o = 0; o < p.count; o++) {
        const double *row = p.rows + o * p.pitch;
        int32_t *weights = r->dense->weights + (p.first + o) * inputs;
        for (size_t i = 0; i < inputs; i++)
            weights[i] = (int32_t)(row[i] * scale + copysign(0.5, row[i]));
        r->dense->bias[p.first + o] = (uint64_t)llrint(row[inputs] * scale * r->input_scale);
    }
}

td_status td_layer_round(const td_measured_layer *l, const double *part_scales, double input_scale,
                         size_t outputs, td_workers *workers, td_dense *dense) {
    TD_ALLOC_SECRET(dense->weights, l->inputs * outputs);
    TD_ALLOC_SECRET(dense->bias, outputs);
    TD_AUTO(td_scratch_clear) td_scratch own = {0};
    rounding r = {l, part_scales, input_scale, dense};
    return td_workers_run(workers, &own, panel_bytes(l), panel_count(l), round_panel, &r);
}
