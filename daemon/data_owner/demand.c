#include "daemon/data_owner/demand.h"

#include <math.h>
#include <string.h>

#include "engine/protocol.h"

enum { GUESSED_TOKENS = 32 };

/* What is left of a use's worth after each later one; and the worth of a guess. */
static const double fading = 0.9, guessed_worth = 0.01;

td_demand td_demand_guess(td_served *model) {
    td_served *served = td_served_at_length(model, GUESSED_TOKENS);
    return (td_demand){{{.served = served ? served : model, .samples = 1}}, !model->offer->decoder};
}

void td_demand_note(td_demand *demand, td_use use) {
    uint32_t kept = demand->recent->time ? TD_MIN(demand->count, TD_RECENT_USES - 1u) : 0;
    memmove(demand->recent + 1, demand->recent, kept * sizeof use);
    demand->recent[0] = use;
    demand->count = kept + 1;
}

/* Whether it is for this length, and fills over half of the batch. */
static bool suits(const td_use *use, const td_served *served, uint32_t batch) {
    return use->served == served && use->samples <= batch && use->samples > batch / 2;
}

void td_demand_lower(td_demand *demand, const td_wish *wish) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < demand->count; i++) {
        td_use use = demand->recent[i];
        bool meant = suits(&use, wish->served, wish->least_batch);
        use.exact |= meant;
        if (!meant || wish->batch > wish->least_batch)
            demand->recent[kept++] = use;
    }
    demand->count = kept;
}

bool td_demand_knows(const td_demand *demand, const td_served *served, uint32_t samples) {
    for (const td_use *use = demand->recent; use < demand->recent + demand->count; use++)
        if (use->served == served && use->samples / 2 < samples && samples / 2 < use->samples)
            return true;
    return false;
}

/* Takes the uses that the largest of those left would suit. */
static td_wish take_wish(td_demand *left, uint64_t now) {
    const td_use *largest = left->recent;
    for (const td_use *use = left->recent; use < left->recent + left->count; use++)
        largest = use->samples > largest->samples ? use : largest;
    td_wish wish = {largest->served, largest->samples, largest->samples, 0};
    uint32_t kept = 0, fewest = wish.batch;
    bool exact = wish.served->protocol->flat_cost;
    for (uint32_t i = 0; i < left->count; i++) {
        td_use use = left->recent[i];
        if (!suits(&use, wish.served, wish.least_batch)) {
            left->recent[kept++] = use;
            continue;
        }
        wish.worth += use.time ? pow(fading, (double)(now - use.time)) : guessed_worth;
        fewest = TD_MIN(fewest, use.samples);
        exact |= use.exact;
    }
    if (!exact && (left->count - kept == 1 || fewest < wish.batch))
        wish.batch = TD_MAX(wish.batch, fewest + fewest / 4);
    left->count = kept;
    return wish;
}

uint32_t td_demand_wishes(const td_demand *demand, uint64_t now, td_wish wishes[TD_RECENT_USES]) {
    uint32_t count = 0;
    for (td_demand left = *demand; left.count;)
        wishes[count++] = take_wish(&left, now);
    return count;
}
