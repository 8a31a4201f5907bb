#include "engine/levelled/network.h"

#include <string.h>

td_status td_network_new(const td_graph *graph, const td_model *model, td_network **made) {
    TD_AUTO(td_network_drop) td_network *network = NULL;
    TD_ALLOC(network, 1);
    TD_TRY(td_program_choose(graph, &network->program));
    TD_TRY(td_bfv_params_new(&network->program.spec, &network->params));
    network->key_set.relinearise = td_levelled_depth(graph) > 0;
    network->model = model;
    if (model)
        TD_TRY(td_columns_new(graph, &network->columns));
    *made = TD_TAKE(network);
    return TD_OK;
}

void td_network_free(td_network *network) {
    if (!network)
        return;
    td_columns_free(network->program.graph, network->columns);
    td_bfv_params_free(network->params);
    free(network);
}

size_t td_network_keys_bytes(const td_network *network) {
    return td_bfv_keys_wire_bytes(&network->program.spec, &network->key_set);
}

bool td_network_on_card(const td_backend *backend) {
    return strcmp(backend->kind, "cpu") != 0;
}

td_status td_network_beat(const td_network_run *run) {
    ++*run->beats;
    TD_REQUIRE(!*run->stop, TD_ECANCELLED, "the evaluation was stopped");
    return TD_OK;
}
