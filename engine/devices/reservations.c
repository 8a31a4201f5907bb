#include "engine/devices/reservations.h"

#include <pthread.h>

enum { STOP_CHECK_NS = 100 * 1000 * 1000 };

struct td_reservations {
    pthread_mutex_t lock;
    pthread_cond_t left;
    td_reservation *first; /* in order of arrival, those that wait too */
};

td_status td_reservations_new(td_reservations **all) {
    TD_ALLOC(*all, 1);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&(*all)->left, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&(*all)->lock, NULL);
    return TD_OK;
}

void td_reservations_free(td_reservations *all) {
    if (!all)
        return;
    pthread_cond_destroy(&all->left);
    pthread_mutex_destroy(&all->lock);
    free(all);
}

typedef struct {
    uint64_t bytes;
    double work, link_bytes;
    unsigned count;
} claim;

/* Of the reservations before `end`. */
static claim claims_on(const td_reservations *all, const td_reservation *end,
                       const td_backend *backend, const void *holder) {
    claim sum = {0};
    for (const td_reservation *r = all->first; r != end; r = r->next) {
        for (size_t i = 0; i < r->claim_count; i++) {
            if (r->claims[i].backend == backend) {
                sum.bytes += r->claims[i].holder == holder ? r->claims[i].bytes : 0;
                sum.work += r->work / (double)r->claim_count;
                sum.link_bytes += r->len_bytes;
                sum.count++;
            }
        }
    }
    return sum;
}

static td_status choose(td_reservation *r, const td_reservations *all, const td_device *devices,
                        size_t count) {
    td_soonest soonest = {0};
    for (size_t i = 0; i < count; i++) {
        const claim before = claims_on(all, NULL, devices[i].backend, NULL);
        if (!r->place(r, &devices[i], 1).code)
            td_soonest_consider(&soonest, i,
                                td_finish_delay(before.work, r->work, devices[i].speed) +
                                    td_link_delay(&devices[i], before.link_bytes + r->len_bytes));
    }
    return soonest.found ? r->place(r, &devices[soonest.index], 1) : r->place(r, devices, count);
}

/* Earlier reservations count even while they wait, so that small ones cannot starve a large one. */
static bool has_room(const td_reservation *r, const td_device *devices, size_t count) {
    for (const td_device *d = devices; d < devices + count; d++) {
        uint64_t before = claims_on(r->among, r, d->backend, d->holder).bytes;
        uint64_t with = claims_on(r->among, r->next, d->backend, d->holder).bytes;
        if (with > before && with > d->free_bytes)
            return false;
    }
    return true;
}

static bool has_turn(const td_reservation *r) {
    for (const td_reservation *before = r->among->first; before != r; before = before->next)
        if (r->claims->turn && before->claims->turn == r->claims->turn &&
            before->claims->backend == r->claims->backend)
            return false;
    return true;
}

static td_reservation **link_to(td_reservations *all, const td_reservation *r) {
    td_reservation **link = &all->first;
    while (*link != r)
        link = &(*link)->next;
    return link;
}

static td_status queue(td_reservation *r, td_reservations *all, const td_device *devices,
                       size_t count) {
    TD_TRY(choose(r, all, devices, count));
    for (const td_device *d = devices; d < devices + count; d++)
        for (size_t i = 0; i < r->claim_count; i++)
            if (r->claims[i].backend == d->backend)
                r->claims[i].holder = d->holder;
    r->among = all;
    *link_to(all, NULL) = r;
    while (!has_room(r, devices, count) || !has_turn(r)) {
        TD_TRY(r->waiting(r));
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += (until.tv_nsec + STOP_CHECK_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + STOP_CHECK_NS) % 1000000000;
        pthread_cond_timedwait(&all->left, &all->lock, &until);
    }
    return TD_OK;
}

td_status td_reservation_begin(td_reservation *r, td_reservations *all, const td_device *devices,
                               size_t count) {
    td_throttle_pause();
    pthread_mutex_lock(&all->lock);
    td_status status = queue(r, all, devices, count);
    pthread_mutex_unlock(&all->lock);
    td_throttle_resume();
    return status;
}

void td_reservation_end(td_reservation *r) {
    td_reservations *all = TD_TAKE(r->among);
    if (!all)
        return;
    pthread_mutex_lock(&all->lock);
    *link_to(all, r) = TD_TAKE(r->next);
    pthread_cond_broadcast(&all->left);
    pthread_mutex_unlock(&all->lock);
}

bool td_reservation_borrow(td_reservation *r, td_reservations *all, const td_backend *backend,
                           uint64_t len_bytes) {
    pthread_mutex_lock(&all->lock);
    const bool idle = !claims_on(all, NULL, backend, NULL).count;
    if (idle) {
        *r = (td_reservation){
            .claims = {{backend, .bytes = len_bytes}}, .claim_count = 1, .among = all};
        *link_to(all, NULL) = r;
    }
    pthread_mutex_unlock(&all->lock);
    return idle;
}

bool td_reservation_is_contested(const td_reservation *r) {
    pthread_mutex_lock(&r->among->lock);
    const bool contested = claims_on(r->among, NULL, r->claims->backend, NULL).count > 1;
    pthread_mutex_unlock(&r->among->lock);
    return contested;
}
