/* Prints docs/operators.md from the importer's table. */
#include <stdio.h>
#include <string.h>

#include "models/onnx/operators.h"

static const char introduction[] =
    "# Operators\n\n"
    "The ONNX operators that a network may hold. Any other is refused by name, as is an attribute "
    "or a\n"
    "value that is not listed. [Networks](networks.md) has the rules that apply to all of them.\n\n"
    "A tensor is *computed* if it depends on the model's input. An operator whose inputs are all\n"
    "constants is *folded* at load. A *move* is work that each party does alone, at no traffic.\n\n"
    "`build/tests/operators > docs/operators.md` writes this page from\n"
    "[the importer's table](../models/onnx/table.c).\n\n"
    "| operator | on computed tensors | folded | attributes |\n"
    "|---|---|---|---|\n";

/* From "axis:i mode:s=a|b " to "`axis`, `mode` (a, b)". */
static void print_attributes(const char *list) {
    for (const char *entry = list; *entry; entry = strchr(entry, ' ') + 1) {
        int length = (int)strcspn(entry, ":");
        printf("%s`%.*s`", entry == list ? " " : ", ", length, entry);
        for (const char *at = entry + length + 2; *at != ' '; at += length + 1) {
            length = (int)strcspn(at + 1, "| ");
            printf("%s%.*s%s", *at == '=' ? " (" : ", ", length, at + 1,
                   at[length + 1] == ' ' ? ")" : "");
        }
    }
}

int main(void) {
    fputs(introduction, stdout);
    for (const td_operator *op = td_operators; op < td_operators + td_operator_count; op++) {
        printf("| %s%s | %s | %s |", op->name, op->traits & TD_TRAIT_ML ? " (ai.onnx.ml)" : "",
               op->lower ? op->note : "no", op->fold ? "yes" : "no");
        print_attributes(op->attributes);
        puts(" |");
    }
    return 0;
}
