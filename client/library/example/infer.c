/* Runs one sample through a model of one input, and prints the outputs.
 *
 *   cc infer.c $(pkg-config --cflags --libs tandem) -o infer
 *   ./infer 127.0.0.1:8001 iris 5.1 3.5 1.4 0.2
 *
 * Values that are left out are 0. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tandem.h>

static void require(bool ok, const char *problem) {
    if (!ok) {
        fprintf(stderr, "infer: %s\n", problem ? problem : tandem_error());
        exit(EXIT_FAILURE);
    }
}

static void *allocate(size_t count, size_t size) {
    void *block = calloc(count, size);
    require(block != NULL, "out of memory");
    return block;
}

static bool show_progress(void *context, const tandem_progress *progress) {
    fprintf(context, "%s, %.0f%%\n", progress->phase, 100 * progress->fraction);
    return true;
}

static void print_output(const tandem_port *port, const double *values) {
    printf("%s:", port->name);
    for (size_t i = 0; i < port->count; i++) {
        if (!strcmp(port->type, "BYTES"))
            printf(" %s", port->classes[(size_t)values[i]]);
        else
            printf(" %g", values[i]);
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: infer ADDRESS MODEL [VALUE...]\n", stderr);
        return 2;
    }
    tandem_client *client;
    tandem_model *model;
    require(tandem_connect(argv[1], &client) == TANDEM_OK, NULL);
    require(tandem_model_new(client, argv[2], &model) == TANDEM_OK, NULL);
    require(tandem_model_input_count(model) == 1, "the model has several inputs");

    size_t given = (size_t)argc - 3, count = tandem_model_input(model, 0)->count;
    require(given <= count, "there are more values than the model takes");
    double *sample = allocate(count, sizeof *sample);
    for (size_t i = 0; i < given; i++) {
        char *end;
        sample[i] = strtod(argv[3 + i], &end);
        require(end != argv[3 + i] && !*end, "a value is not a number");
    }
    size_t output_count = tandem_model_output_count(model);
    double **outputs = allocate(output_count, sizeof *outputs);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = allocate(tandem_model_output(model, i)->count, sizeof **outputs);

    const double *inputs[] = {sample};
    double timeout_seconds = 600;
    require(tandem_infer(client, model, 1, inputs, outputs, timeout_seconds, show_progress,
                         stderr) == TANDEM_OK,
            NULL);
    for (size_t i = 0; i < output_count; i++) {
        print_output(tandem_model_output(model, i), outputs[i]);
        free(outputs[i]);
    }
    free(outputs);
    free(sample);
    tandem_model_free(model);
    tandem_client_free(client);
    return EXIT_SUCCESS;
}
