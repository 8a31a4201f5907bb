#include "models/graph/finish.h"

#include <math.h>

/* The values along the finish's axis at one position. */
typedef struct {
    double *first, *end;
    size_t stride;
} row;

#define FOR_EACH(at, r) for (double *(at) = (r).first; (at) < (r).end; (at) += (r).stride)

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* Winitzki's approximation with a = 0.147, which is what onnxruntime computes. */
static double probit(double p) {
    double x = 2 * p - 1, ln = log((1 - x) * (1 + x)), v = 2 / (M_PI * 0.147) + ln / 2;
    return M_SQRT2 * copysign(sqrt(sqrt(v * v - ln / 0.147) - v), x);
}

/* A row of zeros stays as it is. */
static void divide_by_sum(row r) {
    double sum = 0;
    FOR_EACH(at, r) {
        sum += fabs(*at);
    }
    FOR_EACH(at, r) {
        *at /= sum + (sum == 0);
    }
}

static void finish_row(td_finish finish, row r) {
    double largest = *r.first, sum = 0;
    FOR_EACH(at, r) {
        largest = fmax(largest, *at);
    }
    if (finish == TD_FINISH_LOG_SOFTMAX) {
        FOR_EACH(at, r) {
            sum += exp(*at - largest);
        }
        FOR_EACH(at, r) {
            *at -= largest + log(sum);
        }
        return;
    }
    FOR_EACH(at, r) {
        if (finish == TD_FINISH_SIGMOID_SHARE)
            *at = sigmoid(*at);
        else if (finish != TD_FINISH_SHARE)
            *at = exp(*at - largest) * ((finish == TD_FINISH_SOFTMAX) | (fabs(*at) > 1e-7));
    }
    divide_by_sum(r);
}

void td_finish_apply(const td_port *port, double *values, size_t count) {
    td_finish finish = port->finish;
    if (td_finish_has_axis(finish)) {
        size_t inner = port->finish_inner, block = port->finish_size * inner;
        for (double *at = values; at < values + count; at += block)
            for (size_t i = 0; i < inner; i++)
                finish_row(finish, (row){at + i, at + block, inner});
    } else if (finish != TD_FINISH_NONE) {
        double (*function)(double) = finish == TD_FINISH_SIGMOID  ? sigmoid
                                     : finish == TD_FINISH_PROBIT ? probit
                                                                  : exp;
        for (size_t i = 0; i < count; i++)
            values[i] = function(values[i]);
    }
}
