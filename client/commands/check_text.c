/* The report of `tandem check` for people. */
#include "client/commands/check_report.h"

#include <math.h>
#include <string.h>

#include "client/terminal.h"

enum { MAX_LISTED_LAYERS = 140, WORST_LAYERS = 20 };

static const cJSON *item(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static double number(const cJSON *object, const char *key) {
    return cJSON_GetNumberValue(item(object, key));
}

static const char *text(const cJSON *object, const char *key) {
    return item(object, key) ? item(object, key)->valuestring : NULL;
}

static bool holds(const cJSON *object, const char *key) {
    return cJSON_IsTrue(item(object, key));
}

static void print_ports(const cJSON *ports, const char *title) {
    for (const cJSON *port = ports->child; port; port = port->next) {
        printf("  %-7s ", title);
        td_print_text(stdout, text(port, "name"));
        printf(": %s [N", text(port, "type"));
        for (const cJSON *axis = item(port, "shape")->child; axis; axis = axis->next)
            printf(axis->valuedouble < 0 ? ", L" : ", %.0f", axis->valuedouble);
        puts("]");
    }
}

static void print_bytes(const cJSON *report, const char *title, const char *key,
                        const char *meaning) {
    char bytes[TD_BYTES_TEXT_BYTES];
    printf("  %-8s %10s  %s\n", title, td_bytes_text((uint64_t)number(report, key), bytes),
           meaning);
}

static void print_lengths(const cJSON *lengths) {
    char bytes[3][TD_BYTES_TEXT_BYTES];
    printf("\n  %6s %10s %10s %8s %10s %10s\n", "tokens", "bytes", "online", "flights", "memory",
           "memory_mb");
    for (const cJSON *at = lengths->child; at; at = at->next)
        printf("  %6.0f %10s %10s %8.0f %10s %10.0f\n", number(at, "tokens"),
               td_bytes_text((uint64_t)number(at, "bytes"), bytes[0]),
               td_bytes_text((uint64_t)number(at, "online_bytes"), bytes[1]), number(at, "rounds"),
               td_bytes_text((uint64_t)number(at, "memory_bytes"), bytes[2]),
               ceil(number(at, "memory_bytes") / (1 << 20)));
}

static void print_cost(const cJSON *report) {
    double batch = number(report, "batch"), threads = number(report, "threads");
    printf("\nA job of %.0f sample%s", batch, batch == 1 ? "" : "s");
    if (item(report, "tokens"))
        printf(" of %.0f tokens", number(report, "tokens"));
    printf(", on a %s link with %.0f thread%s%s a party:\n", text(report, "link"), threads,
           threads == 1 ? "" : "s", strcmp(text(report, "device"), "cuda") ? "" : " and a GPU");
    print_bytes(report, "bytes", "bytes", "both directions, preparation included");
    print_bytes(report, "online", "online_bytes", "evaluation alone");
    printf("  %-8s %10.0f  one-way, in sequence\n", "flights", number(report, "rounds"));
    print_bytes(report, "memory", "memory_bytes", "of each party's \"memory_mb\"");
    print_bytes(report, "weights", "weight_bytes", "more, at the model owner");
    if (cJSON_GetArraySize(item(report, "lengths")) > 1)
        print_lengths(item(report, "lengths"));
    if (holds(item(report, "ensemble"), "float64") &&
        !holds(item(report, "ensemble"), "needs_float64"))
        puts("  If the rows are float32, \"features\": \"float32\" halves the comparisons.");
}

static void print_list(const cJSON *list, const char *title) {
    printf("\n%s\n", title);
    for (const cJSON *line = list->child; line; line = line->next) {
        fputs("  - ", stdout);
        td_print_text(stdout, line->valuestring);
        putchar('\n');
    }
}

static void print_finding(const cJSON *measured, const char *key, const char *words) {
    if (!text(measured, key))
        return;
    printf("  The first layer that %s is '", words);
    td_print_text(stdout, text(measured, key));
    puts("'.");
}

static void print_outcome(const cJSON *outcome) {
    if (!holds(outcome, "in_range")) {
        puts("  Values leave their range, so a daemon would give OUT_OF_RANGE.");
        return;
    }
    printf("  Outputs differ from floating point by at most %s of the largest.\n",
           td_percent(number(outcome, "error")).text);
    if (number(outcome, "sample_error") > number(outcome, "tolerance"))
        printf("  For one sample that is %s of its own largest, or of a typical sample's.\n",
               td_percent(number(outcome, "sample_error")).text);
    if (item(outcome, "agreeing"))
        printf("  Classes agree on %.0f of %.0f samples.\n", number(outcome, "agreeing"),
               number(outcome, "compared"));
}

static void print_warnings(const cJSON *parent) {
    const cJSON *warning;
    cJSON_ArrayForEach(warning, item(parent, "warnings")) {
        fputs("  Warning: ", stdout);
        td_print_text(stdout, warning->valuestring);
        puts(".");
    }
}

static void print_generation(const cJSON *report, const cJSON *later) {
    printf("\nThat gives the first token. Each later one, of %.0f in all:\n",
           number(later, "context"));
    print_bytes(later, "bytes", "bytes", "both directions, preparation included");
    printf("  %-8s %10.0f  one-way, in sequence\n", "flights", number(later, "rounds"));
    print_bytes(later, "memory", "memory_bytes", "of a conversation that fills the context");
    fputs(text(later, "chat_form") ? "  Its chats have the form of " : "  No chats: ", stdout);
    td_print_text(stdout, text(later, text(later, "chat_form") ? "chat_form" : "chat_problem"));
    puts(".");
    print_warnings(report);
}

static void print_trees(const cJSON *report) {
    const cJSON *list;
    bool secret_texts = false;
    cJSON_ArrayForEach(list, item(report, "categories")) {
        secret_texts |= !holds(list, "public") && !strcmp(text(list, "type"), "texts");
    }
    puts("\nEvery row reaches the leaves that the model's own library reaches; no \"format\" is "
         "needed.");
    if (secret_texts)
        puts("  A daemon takes its texts only as codes. With \"publish_categories\" callers send "
             "texts,\n"
             "  and the data owner learns the lists of categories.");
    print_warnings(report);
}

static void print_format(const cJSON *parent) {
    const cJSON *format = item(parent, "format");
    if (item(format, "tensors"))
        printf(
            "a format for each tensor, %s:\n  Rings have up to %.0f bits, and the narrowest range "
            "is +-%.6g.\n",
            holds(parent, "built_in") ? "fitted to built-in samples"
            : holds(parent, "fitted") ? "fitted to inputs"
                                      : "chosen from the weights",
            number(format, "ring"), number(parent, "limit"));
    else
        printf("\"format\": {\"ring\": %.0f, \"weight_bits\": %.0f, \"activation_bits\": %.0f}:\n  "
               "Every tensor has the range +-%.15g.\n",
               number(format, "ring"), number(format, "weight_bits"),
               number(format, "activation_bits"), number(parent, "limit"));
    for (const cJSON *input = item(parent, "input_formats")->child; input; input = input->next) {
        fputs("  Input '", stdout);
        td_print_text(stdout, text(input, "name"));
        printf("' takes +-%.6g in steps of %.2g.\n", number(input, "limit"), number(input, "step"));
    }
    double bound = number(parent, "absolute_error");
    if (item(parent, "absolute_error") && (bound < 1 || !holds(parent, "fitted"))) /* rounded up */
        printf("  For any input, the absolute error of an output is at most %.2g, before a final\n "
               " softmax or the like%s.\n",
               1.05 * bound, bound < 1 ? "" : ". That is the worst case over the whole range");
    if (item(parent, "activation_error"))
        printf("  Smooth activations are off by up to %.2g, which later layers may magnify.\n",
               number(parent, "activation_error"));
    print_warnings(parent);
}

static bool is_among_the_worst(const cJSON *layers, const cJSON *layer) {
    int worse = 0;
    for (const cJSON *other = layers->child; other; other = other->next)
        worse += number(other, "error") > number(layer, "error");
    return !holds(layer, "in_range") || (worse < WORST_LAYERS && number(layer, "error") > 0);
}

static void print_layers(const cJSON *measured, double samples) {
    const cJSON *layers = item(measured, "layers");
    bool all = cJSON_GetArraySize(layers) <= MAX_LISTED_LAYERS;
    fputs("\nOn ", stdout);
    if (number(measured, "compared") < samples)
        printf("the first %.0f of ", number(measured, "compared"));
    printf("%.0f sample%s, with ", samples, samples == 1 ? "" : "s");
    print_format(measured);
    printf("  %11s %11s %9s  %s\n", "lowest", "highest", "error", "layer");
    for (const cJSON *layer = layers->child; layer; layer = layer->next) {
        if (!all && layer->next && !is_among_the_worst(layers, layer))
            continue;
        printf("  %11.4g %11.4g %8.3f%%  ", number(layer, "low"), number(layer, "high"),
               100 * number(layer, "error"));
        td_print_text(stdout, text(layer, "name"));
        puts(holds(layer, "in_range") ? "" : "  (out of range)");
    }
    if (!all)
        printf("  These are the worst of %d layers, and the last; --json has all.\n",
               cJSON_GetArraySize(layers));
    putchar('\n');
    print_finding(measured, "first_out_of_range", "leaves the range");
    print_finding(measured, "first_drifting", "drifts");
    if (!text(measured, "first_drifting"))
        printf("  No layer drifts by more than %g%%.\n", 100 * number(measured, "tolerance"));
    print_outcome(measured);
}

static void print_advice(const cJSON *report) {
    bool differs = holds(report, "format_differs");
    if (!item(report, "measured")) {
        fputs(differs
                  ? "\nThe description's \"format\" cannot hold the weights. Without it, it has "
                  : "\nIt has ",
              stdout);
        print_format(report);
        if (!holds(report, "fitted"))
            puts("  Give some inputs too, to measure the error and to fit narrower formats.");
        else if (holds(report, "built_in"))
            puts("  Give some inputs too, to measure the error on them.");
        return;
    }
    if (!holds(report, "refitted")) {
        puts("\nKeep the model's format.");
        return;
    }
    printf("\n%s The costs above are for ",
           differs ? "That does not suit these inputs." : "That suits these inputs.");
    print_format(report);
    print_outcome(report);
    if (TD_MAX(number(report, "error"), number(report, "sample_error")) >
        number(report, "tolerance"))
        puts("  No format does better: the model mixes values of very different sizes, or "
             "magnifies\n"
             "  the error of a smooth activation. Scale its inputs and outputs to about 1.");
    else if (!item(report, "written"))
        puts("  `--write FILE.json` stores these formats in a description.");
}

static void print_levelled(const cJSON *report, const cJSON *he) {
    bool chosen = !strcmp(text(report, "protocol"), "he");
    printf("\nUnder \"protocol\": \"he\"%s, a run costs the same for 1 to %.0f samples.\n",
           chosen ? "" : ", which could run this network too", number(he, "slots"));
    if (cJSON_IsNull(item(he, "cheaper_from")))
        puts("  At no batch does it send fewer bytes than \"cheetah\".");
    else
        printf("  From a batch of %.0f on, it sends fewer bytes than \"cheetah\".\n",
               number(he, "cheaper_from"));
    if (holds(he, "thin_flood"))
        printf(
            "  Warning: each run hides the weights only to a statistical distance of 2^%.0f, and "
            "the\n  distances of runs add up. Fewer layers or a lower \"weight_bits\" would mend "
            "that.\n",
            number(he, "distance_log2"));
    if (!chosen)
        return;
    print_warnings(report);
    printf("  To fill a run, both parties need a \"limits\": {\"batch\": %.0f} or more.\n",
           number(he, "slots"));
    const cJSON *low = item(he, "input_range")->child;
    if (holds(he, "range_assumed"))
        printf("  A daemon needs \"input_range\" in the description; this report takes [%.9g, "
               "%.9g].\n",
               low->valuedouble, low->next->valuedouble);
    if (item(report, "error"))
        print_outcome(report);
}

static void print_unsupported(const cJSON *list) {
    for (const cJSON *node = list ? list->child : NULL; node; node = node->next) {
        putchar('\'');
        td_print_text(stdout, text(node, "name"));
        fputs("' (", stdout);
        td_print_text(stdout, text(node, "kind"));
        fputs("): ", stdout);
        td_print_text(stdout, text(node, "reason"));
        putchar('\n');
    }
}

void td_check_print(const cJSON *report) {
    if (holds(report, "runs")) {
        td_print_text(stdout, text(report, "model"));
        printf(" can run, as %s.\n", item(report, "ensemble") ? "a tree ensemble" : "a network");
        print_ports(item(report, "inputs"), "input");
        if (item(report, "tokenizer"))
            puts("          or in their place text: BYTES [N], or [N, 2] for pairs");
        print_ports(item(report, "outputs"), "output");
        print_cost(report);
        if (item(report, "generation"))
            print_generation(report, item(report, "generation"));
        print_list(item(report, "data_owner_learns"), "The data owner learns:");
        print_list(item(report, "model_owner_learns"), "The model owner learns:");
    }
    if (item(item(report, "measured"), "layers"))
        print_layers(item(report, "measured"), number(report, "samples"));
    print_unsupported(item(report, "unsupported"));
    if (!holds(report, "runs"))
        return;
    if (item(report, "he"))
        print_levelled(report, item(report, "he"));
    if (item(report, "format"))
        print_advice(report);
    else if (item(report, "ensemble"))
        print_trees(report);
    if (item(report, "written")) {
        fputs("\nWrote ", stdout);
        td_print_text(stdout, text(report, "written"));
        puts(".");
    }
}
