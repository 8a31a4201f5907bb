#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "client/commands/commands.h"
#include "client/terminal.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

#define DEVICE_OPTIONS "device model-owner-device data-owner-device ot-device threads memory-mb"
#define PARTY_OPTIONS DEVICE_OPTIONS " rounding"
#define TLS_OPTIONS "tls-ca tls-cert tls-key tls-name"
#define INPUT_OPTIONS "text columns header decimal"
#define RESULT_OPTIONS INPUT_OPTIONS " output top timeout json"

static const td_command commands[] = {
    {"run", "MODEL INPUT...", "Infer between two daemons started for the purpose.", 2, SIZE_MAX,
     NULL, RESULT_OPTIONS " " PARTY_OPTIONS " state verbose", td_command_run},
    {"init", "DIR [INPUT...]", "Write keys and both configurations for a trial on this machine.", 1,
     SIZE_MAX, "model",
     "publish-categories port api-port http-port " INPUT_OPTIONS " " PARTY_OPTIONS,
     td_command_init},
    {"keygen", "NAME", "Write a private key NAME.key and its certificate NAME.crt.", 1, 1, NULL, "",
     td_command_keygen},
    {"infer", "NAME INPUT...", "Submit inputs to a running data owner's daemon.", 2, SIZE_MAX,
     "api", RESULT_OPTIONS " partial model-version " TLS_OPTIONS, td_command_infer},
    {"generate", "MODEL PROMPT",
     "Write text with a language model; with --api, MODEL is a daemon's NAME.", 2, 2, NULL,
     "chat system max-tokens temperature stop timeout json api model-version " TLS_OPTIONS
     " " DEVICE_OPTIONS " verbose",
     td_command_generate},
    {"status", "", "Show a daemon's peers, models, device and queue; fail unless it is ready.", 0,
     0, "api", "wait json " TLS_OPTIONS, td_command_status},
    {"check", "MODEL [INPUT...]",
     "Say if a model can run, at what cost, and in which number format.", 1, SIZE_MAX, NULL,
     INPUT_OPTIONS " write batch tokens link device threads rounding state json", td_command_check},
    {"bench", "MODEL", "Measure time, traffic and memory between two daemons.", 1, 1, NULL,
     "batch tokens generate repeat only link trace json " PARTY_OPTIONS " state verbose",
     td_command_bench},
};

static void print_overview(FILE *out) {
    fputs("usage: tandem COMMAND [ARGUMENT...]\n\n"
          "Runs one party's model on another's data; neither sees what the other holds.\n\n",
          out);
    for (size_t i = 0; i < TD_COUNT(commands); i++)
        fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs(
        "\nMODEL is an ONNX, LightGBM or XGBoost file, a Hugging Face folder, or a description.\n"
        "INPUT is a CSV or .npy file, a PNG, a JPEG or a folder of pictures; for a model of texts\n"
        "it is --text TEXT, or a file with a text a line. NAME=INPUT feeds one of several inputs.\n"
        "`tandem COMMAND --help` lists a command's options; `tandem --version` the version.\n",
        out);
}

static int run_command(const td_command *command, char **words, size_t count) {
    TD_AUTO(td_options_clear) td_options options = {0};
    if (td_options_parse(command, words, count, &options).code) {
        td_note("%s: %s", command->name, td_error_text());
        td_command_print_usage(command, stderr);
        return EXIT_USAGE;
    }
    if (options.help) {
        td_command_print_help(command);
    } else if (command->run(&options).code) {
        td_note("%s", td_error_text());
        return EXIT_FAILED;
    }
    return EXIT_DONE;
}

static int dispatch(char **words, size_t count) {
    if (!count) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < TD_COUNT(commands); i++)
        if (!strcmp(words[0], commands[i].name))
            return run_command(&commands[i], words + 1, count - 1);
    if (!strcmp(words[0], "--version")) {
        puts("tandem " TD_VERSION);
    } else if (!strcmp(words[0], "--help") || !strcmp(words[0], "-h") ||
               !strcmp(words[0], "help")) {
        print_overview(stdout);
    } else {
        td_note("unknown command '%s'; `tandem --help` lists them", words[0]);
        return EXIT_USAGE;
    }
    return EXIT_DONE;
}

int main(int argc, char **argv) {
    td_log_set_level(TD_LOG_WARNING);
    int code = dispatch(argv + 1, argc > 1 ? (size_t)argc - 1 : 0);
    if (fflush(stdout) || ferror(stdout)) {
        td_note("cannot write to standard output: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return code;
}
