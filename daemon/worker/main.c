/* tandem-worker: lends a host's cards, or its CPU, to the tandemd of the same launch. */
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/cpu.h"
#include "base/log.h"
#include "daemon/process.h"
#include "engine/cluster/launch.h"
#include "engine/cluster/server.h"

enum { EXIT_USAGE = 2, KEEP_GOING = -1, MOST_THREADS = 64, MOST_MEMORY_MB = 1 << 24 };

static const char usage[] =
    "Usage: mpirun -n 1 tandemd --config FILE : -n K tandem-worker [OPTION...]\n"
    "\n"
    "Lends this host's cards, or without any its CPU, to a model owner. It needs no configuration\n"
    "and no model file. It holds secrets and MPI does not encrypt, so keep it on a private "
    "network.\n"
    "\n"
    "  --device auto|cpu|cuda  what it offers (auto, or the CPU if the daemon's \"device\" is "
    "that)\n"
    "  --threads N             for its CPU (all that it may use)\n"
    "  --memory-mb N           on each device, for weights and ciphertexts (what a card has free,\n"
    "                          or half of the host's memory)\n"
    "  --help                  show this text\n"
    "  --version               show the version\n";

static int wrong_usage(const char *problem, const char *word) {
    fprintf(stderr, "tandem-worker: %s '%s'; --help says more\n", problem, word);
    return EXIT_USAGE;
}

static unsigned long whole_number(const char *text, unsigned long most) {
    char *rest;
    unsigned long number = strtoul(text, &rest, 10);
    return *rest || number > most ? 0 : number;
}

/* Returns an exit code, or KEEP_GOING. */
static int parse_arguments(int argc, char **argv, td_rank_settings *settings) {
    static const char *const devices[] = {"auto", "cpu", "cuda"};
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'},    {"threads", required_argument, NULL, 't'},
        {"memory-mb", required_argument, NULL, 'm'}, {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},         {0}};
    td_device_request *request = &settings->devices;
    for (int at = optind, option; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;
         at = optind) {
        switch (option) {
        case 'd':
            for (request->choice = 0; strcmp(optarg, devices[request->choice]) != 0;)
                if (++request->choice == TD_COUNT(devices))
                    return wrong_usage("--device takes auto, cpu or cuda, not", optarg);
            break;
        case 't':
            if (!(request->threads = (unsigned)whole_number(optarg, MOST_THREADS)))
                return wrong_usage("--threads takes 1 to 64, not", optarg);
            break;
        case 'm':
            if (!(settings->room_bytes = (uint64_t)whole_number(optarg, MOST_MEMORY_MB) << 20))
                return wrong_usage("--memory-mb takes a whole number of MiB, not", optarg);
            break;
        case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
        case 'V': puts("tandem-worker " TD_VERSION); return EXIT_SUCCESS;
        case ':': return wrong_usage("a value must follow", argv[at]);
        default: return wrong_usage("unknown option", argv[at]);
        }
    }
    return optind < argc ? wrong_usage("unexpected argument", argv[optind]) : KEEP_GOING;
}

int main(int argc, char **argv) {
    td_rank_settings settings = {
        .devices.threads = TD_MIN(td_usable_cpus(), (unsigned)MOST_THREADS), .logs_as_told = true};
    int code = parse_arguments(argc, argv, &settings);
    if (code != KEEP_GOING)
        return code;
    td_process_set_limits();
    td_transport *transport;
    if (!td_launch_join_as_worker(&transport).code && !td_rank_serve(transport, &settings).code)
        return EXIT_SUCCESS;
    td_log(TD_LOG_ERROR, "tandem-worker: %s", td_error_text());
    return EXIT_FAILURE;
}
