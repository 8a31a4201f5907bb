/* Rotary positions and their scaling, as transformers 4 and 5 write them in config.json. */
#include <math.h>

#include "models/hub/decoders.h"
#include "models/hub/settings.h"

static td_status read_number(td_json settings, const char *key, double *number) {
    TD_TRY(td_json_require(td_hub_setting(settings, key)));
    return td_json_number(td_hub_setting(settings, key), 0x1p-20, 0x1p40, number);
}

/* Long waves are slowed by the factor, short ones stay, and those between are blended. */
static td_status scale_as_llama_3(td_json settings, size_t count, double *frequencies) {
    double factor, low, high, positions;
    TD_TRY(read_number(settings, "factor", &factor));
    TD_TRY(read_number(settings, "low_freq_factor", &low));
    TD_TRY(read_number(settings, "high_freq_factor", &high));
    TD_TRY(read_number(settings, "original_max_position_embeddings", &positions));
    for (size_t i = 0; i < count; i++) {
        double waves = positions * frequencies[i] / (2 * M_PI);
        double kept = waves <= low ? 0 : waves >= high ? 1 : (waves - low) / (high - low);
        frequencies[i] *= kept + (1 - kept) / factor;
    }
    return TD_OK;
}

td_status td_hub_frequencies_read(td_json config, uint32_t head_size, double *frequencies) {
    enum { PLAIN, DYNAMIC, LINEAR, LLAMA_3 };
    td_json settings = td_hub_setting(config, "rope_scaling");
    if (!settings.item)
        settings = td_hub_setting(config, "rope_parameters");
    double base = 10000, part = 1, factor = 1;
    for (size_t inner = 0; inner < 2; inner++) {
        td_json place = inner ? settings : config;
        TD_TRY(td_json_number(td_hub_setting(place, "rope_theta"), 1, 0x1p60, &base));
        TD_TRY(td_json_number(td_hub_setting(place, "partial_rotary_factor"), 1, 1, &part));
    }
    td_json type = td_hub_setting(settings, "rope_type");
    type = type.item ? type : td_hub_setting(settings, "type");
    int kind = PLAIN; /* a dynamic one changes only beyond the context */
    TD_REQUIRE(
        !td_json_choice(type, TD_JSON_NAMES("default", "dynamic", "linear", "llama3"), &kind).code,
        TD_EUNSUPPORTED,
        "its scaling of rotary positions, \"%.64s\", is unknown. The known ones are linear, "
        "dynamic "
        "and llama3",
        cJSON_IsString(type.item) ? type.item->valuestring : "?");
    if (kind == LINEAR)
        TD_TRY(read_number(settings, "factor", &factor));
    for (size_t i = 0; i < head_size / 2; i++)
        frequencies[i] = pow(base, -2.0 * (double)i / head_size) / factor;
    return kind == LLAMA_3 ? scale_as_llama_3(settings, head_size / 2, frequencies) : TD_OK;
}
