/* Walks an ONNX graph from its inputs to its outputs. Shapes are those of the batch that the file
 * fixes, or else of a batch of one; no operator may mix samples, so any batch can then run. */
#include "models/onnx/import.h"

#include "models/onnx/survey.h"

typedef struct {
    td_onnx_file *file;
    const td_description *description;
    td_survey survey;
    td_builder *builder;
    td_type input_type;
} importer;

static void importer_clear(importer *self) {
    td_builder_free(self->builder);
}

static const Onnx__TensorType *tensor_type(const Onnx__Port *port) {
    return port->type ? port->type->tensor : NULL;
}

/* The first input that fixes the batch does so for all. */
static int64_t fixed_batch(const importer *self) {
    for (size_t i = 0; i < self->file->graph->n_inputs; i++) {
        const td_symbol *symbol = td_survey_find(&self->survey, self->file->graph->inputs[i]->name);
        const Onnx__TensorType *type = symbol && symbol->input ? tensor_type(symbol->input) : NULL;
        if (type && type->shape && type->shape->n_dims && type->shape->dims[0]->size > 0)
            return type->shape->dims[0]->size;
    }
    return 1;
}

static td_port port_of(const td_value *value, td_type type) {
    td_port port = {.name = (char *)value->name,
                    .type = type,
                    .rank = value->shape.rank - 1,
                    .finish = value->finish,
                    .finish_size = value->finish_size,
                    .finish_inner = value->finish_inner};
    for (uint32_t axis = 0; axis < port.rank; axis++)
        port.dims[axis] = (uint32_t)value->shape.dims[axis + 1];
    return port;
}

static void publish(const importer *self, const td_symbol *symbol) {
    if (symbol->computed && symbol->readers > 1)
        td_builder_share(self->builder, symbol->value.tensor);
}

static td_status import_input(importer *self, td_symbol *symbol, int64_t batch) {
    const Onnx__TensorType *type = tensor_type(symbol->input);
    td_value *value = &symbol->value;
    TD_REQUIRE(type && td_onnx_real_type(type->data_type, &self->input_type), TD_EUNSUPPORTED,
               "it must be a tensor of float16, float32 or float64");
    TD_REQUIRE(type->shape && type->shape->n_dims, TD_EUNSUPPORTED,
               "it needs a shape whose first axis is the batch");
    TD_REQUIRE(type->shape->dims[0]->size <= 0 || type->shape->dims[0]->size == batch,
               TD_EUNSUPPORTED, "its first axis is not the batch of the other inputs");
    TD_TRY(td_shape_append(&value->shape, batch));
    for (size_t axis = 1; axis < type->shape->n_dims; axis++) {
        TD_REQUIRE(type->shape->dims[axis]->size > 0, TD_EUNSUPPORTED,
                   "axis %zu has no fixed size; export the model with only its batch dynamic",
                   axis);
        TD_TRY(td_shape_append(&value->shape, type->shape->dims[axis]->size));
    }
    size_t count = td_shape_span(&value->shape, 1, value->shape.rank);
    TD_REQUIRE(count <= TD_MAX_TENSOR_COUNT, TD_ELIMIT,
               "it has %zu values a sample; the limit is %u", count, TD_MAX_TENSOR_COUNT);
    td_port port = port_of(value, self->input_type);
    td_builder_name(self->builder, value->name);
    TD_TRY(td_builder_input(self->builder, &port, &value->tensor));
    publish(self, symbol);
    return TD_OK;
}

static td_status import_sources(importer *self) {
    const Onnx__Graph *graph = self->file->graph;
    int64_t batch = fixed_batch(self);
    for (size_t i = 0; i < graph->n_inputs; i++) {
        td_symbol *symbol = td_survey_find(&self->survey, graph->inputs[i]->name);
        if (symbol && symbol->input)
            TD_TRY_IN(import_input(self, symbol, batch), "input '%s'", symbol->value.name);
    }
    for (size_t i = 0; i < self->survey.symbol_count; i++) {
        td_symbol *symbol = &self->survey.symbols[i];
        td_value *value = &symbol->value;
        if (!symbol->initializer || !symbol->needed)
            continue;
        value->data_type = symbol->initializer->data_type;
        TD_TRY_IN(
            td_onnx_file_tensor(self->file, symbol->initializer, &value->shape, &value->constant),
            "tensor '%s'", value->name);
    }
    return TD_OK;
}

static td_status import_node(importer *self, const td_surveyed_node *at) {
    const Onnx__Node *node = at->node;
    const td_symbol *output = at->output;
    TD_TRY(td_operator_check(at->op, node));
    const td_value **inputs;
    TD_ARENA_ALLOC(&self->file->arena, inputs, node->n_inputs);
    for (size_t i = 0; i < node->n_inputs; i++) {
        const td_symbol *input = td_survey_find(&self->survey, node->inputs[i]);
        inputs[i] = input ? &input->value : NULL;
    }
    bool one_reader = output->readers == 1 && output->last_reader;
    td_step step = {.file = self->file,
                    .builder = self->builder,
                    .node = node,
                    .inputs = inputs,
                    .input_count = node->n_inputs,
                    .output = &at->output->value,
                    .only_reader = one_reader ? output->last_reader->node->op_type : ""};
    td_builder_name(self->builder, at->name);
    TD_TRY(at->import(&step));
    TD_REQUIRE(output->computed == !output->value.constant, TD_EUNSUPPORTED,
               "only its first input may depend on the model's input");
    publish(self, output);
    return TD_OK;
}

static td_status import_output(importer *self, const Onnx__Port *declared) {
    const td_value *value = &td_survey_find(&self->survey, declared->name)->value;
    const Onnx__TensorType *type = tensor_type(declared);
    TD_REQUIRE(!value->constant, TD_EUNSUPPORTED, "it does not depend on the model's input");
    td_port port = port_of(value, self->input_type);
    TD_REQUIRE(!type || !type->data_type || td_onnx_real_type(type->data_type, &port.type),
               TD_EUNSUPPORTED, "it must be a tensor of float16, float32 or float64");
    return td_builder_output(self->builder, &port, value->tensor);
}

static td_status import_graph(importer *self, td_model *model) {
    const Onnx__Graph *graph = self->file->graph;
    TD_TRY(td_survey_make(self->file, &self->survey));
    TD_TRY(import_sources(self));
    for (size_t i = 0; i < self->survey.node_count; i++) {
        const td_surveyed_node *at = &self->survey.nodes[i];
        if (at->needed)
            TD_TRY_IN(import_node(self, at), "node '%s' (%s)", at->name, at->node->op_type);
    }
    for (size_t i = 0; i < graph->n_outputs; i++)
        TD_TRY_IN(import_output(self, graph->outputs[i]), "output '%s'", graph->outputs[i]->name);
    return td_builder_finish(self->builder, self->description, model);
}

td_status td_onnx_import(td_onnx_file *file, const td_description *description, td_model *model) {
    TD_AUTO(importer_clear) importer self = {.file = file, .description = description};
    TD_TRY(td_builder_new(&description->format, &self.builder));
    td_builder_budget(self.builder, &file->arena.left_bytes);
    TD_TRY_IN(import_graph(&self, model), "%s", file->path);
    return TD_OK;
}
