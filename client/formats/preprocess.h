/* From a picture to one sample of a model's input. */
#ifndef TD_CLIENT_FORMATS_PREPROCESS_H
#define TD_CLIENT_FORMATS_PREPROCESS_H

#include "client/formats/picture.h"
#include "client/library/array.h"
#include "models/graph/metadata.h"

/* The sample is [channels, height, width], [height, width, channels] or [height, width], with 1 or
 * 3 channels. Steps that set no size resize the picture to the sample. The picture is changed on
 * the way. */
TD_RESULT td_picture_to_sample(td_picture *picture, const td_preprocess *steps,
                               const td_dims *sample, double *values);

#endif
