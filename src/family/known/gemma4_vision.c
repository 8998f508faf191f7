/* Gemma 4's projector, which is known only to be refused. */
#include "family/known/vision.h"

const wm_projector wm_gemma4_projector = {
    .name = "Gemma 4's projector",
    .wrappers = GLOBS("gemma4"),
    .tensors = GLOBS("*vision_tower.*", "*embed_vision.*"),
    .refusal = "it normalises a picture's tokens after their projection, not before, which gives "
               "them the wrong size",
};
