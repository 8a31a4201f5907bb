#include "models/onnx/refusals.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

td_status td_refusals_add(td_refusals *refusals, td_arena *arena, td_refusal refusal) {
    td_refusal *made;
    char *reason;
    TD_ARENA_ALLOC(arena, made, 1);
    TD_ARENA_ALLOC(arena, reason, strlen(refusal.reason) + 1);
    *made = refusal;
    made->reason = memcpy(reason, refusal.reason, strlen(refusal.reason));
    *(refusals->last ? &refusals->last->next : &refusals->first) = made;
    refusals->last = made;
    return TD_OK;
}

/* Leaves room in an error for the file's name. */
typedef struct {
    char text[TD_ERROR_BYTES * 3 / 4];
    size_t used;
} listing;

static TD_PRINTF(2) void append(listing *list, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(list->text + list->used, sizeof list->text - list->used, format, args);
    va_end(args);
    list->used = strlen(list->text);
}

static bool alike(const td_refusal *a, const td_refusal *b) {
    return !strcmp(a->kind, b->kind) && !strcmp(a->domain, b->domain) &&
           !strcmp(a->reason, b->reason);
}

/* Names those refused like `first` until the text has reached `until`, and counts the rest. */
static void list_kind(const td_refusal *first, size_t until, listing *list) {
    size_t unnamed = 0;
    append(list, "%s%.30s%s%.40s%s '%.100s'", list->used ? "; " : "", first->domain,
           first->domain[0] ? "." : "", first->kind,
           strcmp(first->kind, "input") != 0 ? " at node" : "", first->name);
    for (const td_refusal *at = first->next; at; at = at->next) {
        if (!alike(at, first))
            continue;
        if (list->used + strlen(at->name) + strlen(at->reason) + sizeof ", '' and 99999 more ()" <=
            until)
            append(list, ", '%s'", at->name);
        else
            unnamed++;
    }
    if (unnamed)
        append(list, " and %zu more", unnamed);
    if (first->reason[0])
        append(list, " (%.200s)", first->reason);
}

td_status td_refusals_report(const td_refusals *refusals) {
    const td_refusal *kinds[48];
    size_t count = 0;
    for (const td_refusal *at = refusals->first; at && count < TD_COUNT(kinds); at = at->next) {
        bool new_kind = true;
        for (size_t k = 0; k < count; k++)
            new_kind = new_kind && !alike(at, kinds[k]);
        if (new_kind)
            kinds[count++] = at;
    }
    listing list = {0};
    for (size_t k = 0; k < count; k++)
        list_kind(kinds[k], list.used + (sizeof list.text - list.used) / (count - k), &list);
    TD_REQUIRE(!count, TD_EUNSUPPORTED, "unsupported: %s. Export the model without these",
               list.text);
    return TD_OK;
}
