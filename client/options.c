#include "client/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/generation/conversation.h"
#include "engine/tuning.h"
#include "models/graph/lengths.h"

typedef enum { FLAG, TEXT, LIST, CHOICE, SET, WHOLE, SECONDS, REAL, LINK } option_kind;

typedef struct {
    const char *name;
    const char *value; /* for a CHOICE its words between bars; for a SET, between commas */
    size_t offset;
    option_kind kind;
    uint32_t high; /* of a number */
    const char *help;
} option;

#define AT(field) offsetof(td_options, field)
#define DEVICES "auto|cpu|cuda"

static const option table[] = {
    {"api", "ADDRESS", AT(api), TEXT, 0, "the data owner's API: HOST:PORT or unix:PATH"},
    {"tls-ca", "FILE", AT(tls.ca), TEXT, 0, "use TLS, and trust these certificates"},
    {"tls-cert", "FILE", AT(tls.certificate), TEXT, 0, "this caller's certificate"},
    {"tls-key", "FILE", AT(tls.key), TEXT, 0, "and its key"},
    {"tls-name", "NAME", AT(tls.server_name), TEXT, 0, "on the API's certificate (its host)"},
    {"model", "MODEL", AT(model), TEXT, 0, "a model's file or folder, or a model description"},
    {"publish-categories", NULL, AT(publish_categories), FLAG, 0,
     "offer the model's lists of categories, so that callers send texts"},
    {"port", "P", AT(port), WHOLE, 65535, "where the model owner listens (7400)"},
    {"api-port", "Q", AT(api_port), WHOLE, 65535, "where the data owner serves its API (8001)"},
    {"http-port", "H", AT(http_port), WHOLE, 65535, "where it also serves HTTP (nowhere)"},
    {"text", "TEXT", AT(texts), LIST, 0, "a sample for a model of texts; may be repeated"},
    {"columns", "A,B,...", AT(columns), TEXT, 0,
     "the CSV columns that the model takes, in its order"},
    {"header", "yes|no", AT(header), CHOICE, 0, "whether a file has a header (told by content)"},
    {"decimal", "point|comma", AT(decimal), CHOICE, 0,
     "a CSV file's decimal mark (told by content)"},
    {"output", "FILE", AT(output), TEXT, 0,
     "write all outputs to FILE.csv, or the first to FILE.npy"},
    {"write", "FILE", AT(write), TEXT, 0, "write a description with formats fitted to the inputs"},
    {"top", "N", AT(top), WHOLE, 1000000, "classes to print for each sample (5)"},
    {"partial", NULL, AT(partial), FLAG, 0,
     "mark samples that are out of range, and answer the rest"},
    {"model-version", "N", AT(model_version), WHOLE, UINT32_MAX, "the version to use (the latest)"},
    {"timeout", "SECONDS", AT(timeout_seconds), SECONDS, 1000000, "each job's deadline (none)"},
    {"wait", "SECONDS", AT(wait_seconds), SECONDS, 1000000, "wait this long for it to be ready"},
    {"batch", "N", AT(batch), WHOLE, 65536, "samples in a job (1)"},
    {"tokens", "N", AT(tokens), WHOLE, TD_MAX_TOKENS, "in each text, for a model of texts (128)"},
    {"generate", "M", AT(generate), WHOLE, TD_MAX_CONTEXT, "tokens to write after each text (1)"},
    {"chat", NULL, AT(chat), FLAG, 0, "answer PROMPT and then each line of input, as a chat"},
    {"system", "TEXT", AT(system), TEXT, 0, "the chat's system message (the model's own)"},
    {"max-tokens", "N", AT(max_tokens), WHOLE, UINT32_MAX, "of an answer (64, or 512 in a chat)"},
    {"temperature", "T", AT(temperature), REAL, TD_MAX_TEMPERATURE,
     "0 takes the likeliest token, and more gives variety (0)"},
    {"stop", "TEXT", AT(stops), LIST, 0, "end before this text; may be repeated"},
    {"repeat", "N", AT(repeat), WHOLE, 10000, "jobs to take each median over (3)"},
    {"only", "cold,ready,sustained", AT(only), SET, 0, "measure only these"},
    {"link", "lan|wan|MBIT,MS", AT(link), LINK, 0,
     "rate and round trip; lan is 3000,0.3 and wan 400,40"},
    {"trace", "FILE", AT(trace), TEXT, 0, "write a cold job's timeline, for Perfetto"},
    {"device", DEVICES, AT(device), CHOICE, 0, "where both parties compute (auto)"},
    {"model-owner-device", DEVICES, AT(model_owner_device), CHOICE, 0, "the same, for one party"},
    {"data-owner-device", DEVICES, AT(data_owner_device), CHOICE, 0, "the same, for the other"},
    {"ot-device", DEVICES, AT(ot_device), CHOICE, 0,
     "where a party with a GPU makes its OTs (auto)"},
    {"threads", "N", AT(threads), WHOLE, 1024, "for each party (half the CPUs)"},
    {"rounding", "exact|fast", AT(rounding), CHOICE, 0, "in place of the model's own (exact)"},
    {"memory-mb", "N", AT(memory_mb), WHOLE, 1 << 24, "each party's budget for prepared material"},
    {"state", "DIR", AT(state), TEXT, 0, "keep a transformer's fitted formats here, for next time"},
    {"verbose", NULL, AT(verbose), FLAG, 0, "show the daemons' logs"},
    {"json", NULL, AT(json), FLAG, 0, "print one JSON object"},
    {"help", NULL, AT(help), FLAG, 0, "print this text"},
};

/* The position of a word in a list that `separator` divides, or -1. */
static int position_in(const char *list, const char *separator, const char *word, size_t len) {
    for (int position = 0; *list; position++) {
        size_t item_len = strcspn(list, separator);
        if (item_len == len && !strncmp(list, word, len))
            return position;
        list += item_len + (list[item_len] != '\0');
    }
    return -1;
}

static bool is_required(const td_command *command, const option *o) {
    return command->required && !strcmp(command->required, o->name);
}

static bool accepts(const td_command *command, const option *o) {
    return is_required(command, o) || o->offset == AT(help) ||
           position_in(command->optional, " ", o->name, strlen(o->name)) >= 0;
}

static const option *find_option(const td_command *command, const char *name, size_t len) {
    for (size_t i = 0; i < TD_COUNT(table); i++)
        if (position_in(table[i].name, " ", name, len) == 0 && accepts(command, &table[i]))
            return &table[i];
    return NULL;
}

static td_status read_set(const option *o, const char *value, unsigned *bits) {
    *bits = 0;
    for (const char *item = value;; item++) {
        size_t len = strcspn(item, ",");
        int position = position_in(o->value, ",", item, len);
        TD_REQUIRE(position >= 0, TD_EINVAL, "--%s takes some of %s, not '%s'", o->name, o->value,
                   value);
        *bits |= 1u << position;
        item += len;
        if (!*item)
            return TD_OK;
    }
}

static td_status read_value(const option *o, const char *value, void *field) {
    char *rest;
    switch (o->kind) {
    case FLAG: *(bool *)field = true; break;
    case TEXT: *(const char **)field = value; break;
    case LIST: {
        td_option_list *list = field;
        const char **items = realloc(list->items, (list->count + 1) * sizeof *items);
        TD_REQUIRE(items, TD_ENOMEM, "out of memory");
        list->items = items;
        items[list->count++] = value;
        break;
    }
    case SET: return read_set(o, value, field);
    case CHOICE:
        TD_REQUIRE(position_in(o->value, "|", value, strlen(value)) >= 0, TD_EINVAL,
                   "--%s takes %s, not '%s'", o->name, o->value, value);
        *(const char **)field = value;
        break;
    case LINK:
        TD_TRY_IN(td_link_speed_parse(value, &(td_link_speed){0}), "--%s cannot be '%s'", o->name,
                  value);
        *(const char **)field = value;
        break;
    case WHOLE: {
        unsigned long long whole = strtoull(value, &rest, 10);
        TD_REQUIRE(isdigit((unsigned char)*value) && !*rest && whole >= 1 && whole <= o->high,
                   TD_EINVAL, "--%s takes a whole number from 1 to %u, not '%s'", o->name, o->high,
                   value);
        *(uint32_t *)field = (uint32_t)whole;
        break;
    }
    case SECONDS:
    case REAL: {
        double real = strtod(value, &rest);
        TD_REQUIRE(!*rest && real >= 0 && real <= o->high, TD_EINVAL,
                   "--%s takes 0 to %u%s, not '%s'", o->name, o->high,
                   o->kind == SECONDS ? " seconds" : "", value);
        *(double *)field = real;
        break;
    }
    }
    return TD_OK;
}

/* Takes --name, --name=value or --name value from words[*at] on. */
static td_status read_option(const td_command *command, char **words, size_t count, size_t *at,
                             td_options *options, bool *has_required) {
    const char *word = words[*at], *name = strcmp(word, "-h") ? word + 2 : "help";
    size_t len = strcspn(name, "=");
    const option *o = word[1] == '-' || name != word + 2 ? find_option(command, name, len) : NULL;
    TD_REQUIRE(o, TD_EINVAL, "unknown option '%s'", word);

    const char *value = name[len] ? name + len + 1 : "";
    if (o->kind == FLAG) {
        TD_REQUIRE(!name[len], TD_EINVAL, "--%s takes no value", o->name);
    } else {
        if (!name[len] && *at + 1 < count && strncmp(words[*at + 1], "--", 2) != 0)
            value = words[++*at];
        TD_REQUIRE(*value, TD_EINVAL, "--%s needs a value: %s", o->name, o->value);
    }
    *has_required |= is_required(command, o);
    return read_value(o, value, (char *)options + o->offset);
}

td_status td_options_parse(const td_command *command, char **words, size_t count,
                           td_options *options) {
    *options = (td_options){.operands = (const char *const *)words};
    bool has_required = !command->required, only_operands = false;
    for (size_t at = 0; at < count && !options->help; at++) {
        if (only_operands || words[at][0] != '-' || !words[at][1])
            words[options->operand_count++] = words[at];
        else if (!strcmp(words[at], "--"))
            only_operands = true;
        else
            TD_TRY(read_option(command, words, count, &at, options, &has_required));
    }
    if (options->help)
        return TD_OK;
    TD_REQUIRE(has_required, TD_EINVAL, "--%s is required", command->required);
    TD_REQUIRE(options->operand_count +
                       (options->operand_count && (options->texts.count || options->chat)) >=
                   command->min_operands,
               TD_EINVAL, "it needs %s", command->operands);
    TD_REQUIRE(options->operand_count <= command->max_operands, TD_EINVAL,
               "unexpected argument '%s'", words[command->max_operands]);
    TD_REQUIRE(!options->write || options->operand_count > 1 || options->texts.count, TD_EINVAL,
               "--write fits the formats to inputs, so name some after the model");
    TD_REQUIRE(!options->system || options->chat, TD_EINVAL, "--system is for --chat");
    TD_REQUIRE(!options->trace || !options->only || (options->only & TD_MEASURE_COLD), TD_EINVAL,
               "--trace records a cold job, so --only must include cold");
    return TD_OK;
}

void td_options_clear(td_options *options) {
    free(options->texts.items);
    free(options->stops.items);
}

void td_command_print_usage(const td_command *command, FILE *out) {
    fprintf(out, "usage: tandem %s", command->name);
    for (size_t i = 0; i < TD_COUNT(table); i++)
        if (is_required(command, &table[i]))
            fprintf(out, " --%s %s", table[i].name, table[i].value);
    fprintf(out, "%s%s%s\n", *command->operands ? " " : "", command->operands,
            *command->optional ? " [OPTION...]" : "");
}

void td_command_print_help(const td_command *command) {
    td_command_print_usage(command, stdout);
    printf("\n%s\n\n", command->summary);
    for (const option *o = table; o < table + TD_COUNT(table); o++) {
        char form[64];
        snprintf(form, sizeof form, "--%s %s", o->name, o->value ? o->value : "");
        if (accepts(command, o))
            printf("  %-35s %s\n", form, o->help);
    }
}
