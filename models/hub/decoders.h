/* The families that generate text, from a folder to a model. */
#ifndef TD_MODELS_HUB_DECODERS_H
#define TD_MODELS_HUB_DECODERS_H

#include "models/hub/folder.h"
#include "models/model.h"

bool td_hub_is_decoder(const td_hub_folder *folder);

/* Fills in a model whose offer has only its name. */
TD_RESULT td_decoder_import(const td_hub_folder *folder, const td_description *description,
                            td_model *model);

/* speech.c: the tokeniser, the ids that end a text, and the chat's form. */
TD_RESULT td_hub_speech_read(const td_hub_folder *folder, const char *tokenizer_path,
                             td_model *model);

/* rotary.c: radians a position for each pair of a head's values. */
TD_RESULT td_hub_frequencies_read(td_json config, uint32_t head_size, double *frequencies);

#endif
