/* Gemma 4's projector, of which only the tensors are known, so that they can be left out. */
#include "family/known/vision.h"

const wm_projector wm_gemma4_projector = {
    .name = "Gemma 4's projector",
    .wrappers = GLOBS("gemma4"),
    .tensors = GLOBS("*vision_tower.*", "*embed_vision.*"),
};
