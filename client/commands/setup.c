/* `tandem keygen` and `tandem init`. */
#include <string.h>
#include <unistd.h>

#include "client/budget.h"
#include "client/commands/commands.h"
#include "client/operands.h"
#include "client/system.h"
#include "client/terminal.h"
#include "client/trial.h"
#include "daemon/config.h"
#include "daemon/state.h"
#include "net/tls/tls.h"

enum { DEFAULT_PORT = 7400, DEFAULT_API_PORT = 8001 };

#define STATE_FOLDER "state"

td_status td_command_keygen(const td_options *options) {
    const char *path = options->operands[0], *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char key[PATH_MAX], certificate[PATH_MAX];
    TD_REQUIRE(*name, TD_EINVAL, "'%s' must end in a name, such as keys/clinic", path);
    TD_REQUIRE(snprintf(key, sizeof key, "%s.key", path) < PATH_MAX &&
                   snprintf(certificate, sizeof certificate, "%s.crt", path) < PATH_MAX,
               TD_EINVAL, "the name is too long");
    TD_TRY(td_tls_keygen(name, certificate, key));
    printf("Wrote %s, which stays with you, and %s, which goes to your peers.\n", key, certificate);
    return TD_OK;
}

static td_status refuse_to_overwrite(const td_trial *trial) {
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        for (int file = TD_TRIAL_KEY; file <= TD_TRIAL_CONFIG; file++)
            TD_REQUIRE(access(trial->paths[party][file], F_OK) != 0, TD_EINVAL,
                       "%s already exists; remove the earlier trial or choose another folder",
                       trial->paths[party][file]);
    return TD_OK;
}

/* Samples that the format does hold speak louder than a doubt about its weights. */
static td_status check_format(td_operands *operands) {
    bool fitted;
    TD_TRY(td_operands_choose(operands, &fitted));
    TD_TRY(td_operands_check_drift(operands));
    td_doubts doubts = td_model_doubts(operands->model);
    for (uint32_t i = 0; i < doubts.count; i++) {
        TD_REQUIRE(!doubts.items[i].grave || operands->samples.count, TD_ERANGE, "%s: %s",
                   operands->description->file, doubts.items[i].text);
        td_note("warning: %s", doubts.items[i].text);
    }
    if (fitted)
        td_note(
            "each tensor's \"format\" is fitted to these inputs, with room for values four times "
            "as large");
    else if (operands->model->formats.count && !operands->model->fitted &&
             !(td_model_error_bound(operands->model) < 1))
        td_note("the formats come from the weights alone; typical inputs after the folder would "
                "measure their error, and cut the traffic");
    if (!fitted && operands->dropped_format)
        td_note("the description's \"format\" cannot hold the weights, so it is left out");
    return TD_OK;
}

static td_status choose_memory(const td_operands *operands, td_trial *trial) {
    uint32_t tokens = td_graph_tokens(operands->model->offer->graph);
    TD_TRY(td_budget_for(operands->model, 1, trial->options, &trial->memory_mb));
    if (trial->options->memory_mb || operands->model->offer->decoder)
        return TD_OK;
    uint32_t memory_mb = trial->memory_mb ? trial->memory_mb : td_default_memory_mb();
    if (tokens && (trial->memory_mb || tokens < td_longest_length(&operands->limits)))
        td_note("each party's \"memory_mb\" is %u, which serves texts of up to %u tokens%s",
                memory_mb, tokens,
                tokens < td_longest_length(&operands->limits)
                    ? "; `tandem check` gives the need of longer ones"
                    : "");
    else if (trial->memory_mb)
        td_note("each party's \"memory_mb\" is %u, which one sample needs", memory_mb);
    return TD_OK;
}

/* The first operand is the folder, where `run` has the model. */
static td_status open_model(td_trial *trial, const char *state, td_description **description) {
    const td_options *options = trial->options;
    TD_AUTO(td_drop) const char **words = NULL;
    TD_ALLOC(words, options->operand_count);
    memcpy(words, options->operands, options->operand_count * sizeof *words);
    words[0] = options->model;
    td_options as_for_run = *options;
    as_for_run.operands = words;
    as_for_run.state = state;
    TD_AUTO(td_operands_clear) td_operands operands = {0};
    TD_TRY(td_operands_init(&operands, &as_for_run, false));
    TD_REQUIRE(!operands.took_range || operands.samples.count, TD_EINVAL,
               "%s: \"protocol\": \"he\" needs \"input_range\": [low, high], or typical inputs "
               "after the folder",
               options->model);
    TD_TRY_IN(td_model_check_servable(operands.model), "%s needs --publish-categories",
              options->model);
    TD_TRY(check_format(&operands));
    if (td_operands_length(&operands) > TD_USUAL_TOKENS)
        TD_TRY(td_operands_set_length(&operands, td_operands_length(&operands)));
    TD_TRY(choose_memory(&operands, trial));
    if (operands.built_in) /* the state has them */
        TD_TRY(td_description_set_formats(operands.description, NULL));
    trial->model = *description = TD_TAKE(operands.description);
    return TD_OK;
}

td_status td_command_init(const td_options *options) {
    TD_AUTO(td_description_drop) td_description *description = NULL;
    TD_AUTO(td_drop) char *state = NULL;
    uint16_t port = options->port ? (uint16_t)options->port : DEFAULT_PORT;
    td_trial trial = {
        .options = options,
        .state = STATE_FOLDER,
        .listen_port = port,
        .dial_port = port,
        .api_port = options->api_port ? (uint16_t)options->api_port : DEFAULT_API_PORT,
        .http_port = (uint16_t)options->http_port,
    };
    TD_REQUIRE(trial.api_port != port, TD_EINVAL, "--port and --api-port are both %u", port);
    TD_REQUIRE(trial.http_port != port && trial.http_port != trial.api_port, TD_EINVAL,
               "--http-port and --%s are both %u", trial.http_port == port ? "port" : "api-port",
               trial.http_port);
    TD_TRY(td_trial_set_folder(&trial, options->operands[0]));
    TD_TRY(refuse_to_overwrite(&trial));
    TD_REQUIRE(asprintf(&state, "%s/" STATE_FOLDER, options->operands[0]) > 0, TD_ENOMEM,
               "out of memory");
    TD_TRY(open_model(&trial, state, &description));
    bool generates;
    TD_TRY(td_trial_generates(description, &generates));
    TD_TRY(td_folder_make(options->operands[0]));
    TD_TRY(td_state_make(state));
    TD_TRY(td_trial_write_keys(&trial));
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        TD_TRY(td_trial_write_config(&trial, party, (td_trial_mode){.prepare_ahead = -1}));

    puts("Wrote keys and configurations. Start both parties, then send inputs:\n");
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        printf("  tandemd --config %s &\n", trial.paths[party][TD_TRIAL_CONFIG]);
    printf("  tandem status --api 127.0.0.1:%u --wait 60\n", trial.api_port);
    printf("  tandem %s --api 127.0.0.1:%u ", generates ? "generate" : "infer", trial.api_port);
    td_print_text(stdout, description->name);
    puts(generates ? " PROMPT" : " INPUT...");
    if (trial.http_port)
        printf("  curl http://127.0.0.1:%u/v2/models\n", trial.http_port);
    return TD_OK;
}
