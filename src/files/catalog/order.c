/* Segments of a name can indicate nested stages: "vision_model.encoder.conv1" is the input of the
 * encoder of a tower. A rank is those stages as hexadecimal digits, the outermost highest. */
#include "catalog/order.h"

#include "base/checked.h"

typedef enum stage {
    NO_STAGE,
    INPUT,
    TOWER,
    EXTRACTOR,
    PROJECTION,
    ENCODER,
    BRIDGE,
    DOWN,
    MIDDLE,
    BODY,
    LATE,
    OUTPUT
} stage;

enum {
    STAGE_BITS = 4,
    MAX_STAGES = 16,
    LONGEST_SEGMENT = 64
};

static stage stage_of(wm_text segment)
{
    /* The first that matches counts. */
    const struct {
        const char *const *globs;
        stage stage;
    } patterns[] = {
        {GLOBS("embed_out"), OUTPUT},
        {GLOBS("embed_vision", "embed_audio", "query_*", "connector", "*projector*", "merger*",
               "*resampler", "qformer", "mm", "*quant_conv", "image_newline"),
         BRIDGE},
        {GLOBS("feature_projection", "input_proj*", "masked_spec_embed"), PROJECTION},
        {GLOBS("*vision*", "*visual*", "*audio*", "v", "a"), TOWER},
        {GLOBS("*embed*", "*embd*", "*_emb", "emb", "wte", "wpe", "shared", "token_types",
               "*_token", "conv_in", "conv[12]", "bn1", "stem", "proj_in", "pre_la*norm", "ln_pre",
               "norm_pre", "per_layer_*", "downsampl*"),
         INPUT},
        {GLOBS("feature_extractor", "backbone"), EXTRACTOR},
        {GLOBS("*encoder*", "enc"), ENCODER},
        {GLOBS("down", "down_blocks", "input_blocks"), DOWN},
        {GLOBS("mid", "mid_block", "middle_block"), MIDDLE},
        {GLOBS("up", "up_blocks", "output_blocks", "single_*blocks", "mtp", "vae"), LATE},
        {GLOBS("*[Nn]orm*", "ln_*", "*head*", "*classifier", "*predict*", "pooler", "cls", "score",
               "fc", "*_out", "output*", "*_outputs", "final*", "vocab_*", "rope_f*"),
         OUTPUT},
    };
    char word[LONGEST_SEGMENT] = "";
    memcpy(word, segment.data, (size_t)wm_min(segment.size, sizeof word - 1));
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (wm_globs_match(patterns[i].globs, word)) {
            return patterns[i].stage;
        }
    }
    return NO_STAGE;
}

static uint64_t rank_of(const char *name, stage fallback)
{
    uint64_t rank = 0;
    for (size_t count = 0; count < MAX_STAGES;) {
        wm_text segment = {name, strcspn(name, ".")};
        stage next = *name ? stage_of(segment) : fallback;
        if (next || !*name) {
            rank = rank << STAGE_BITS | next;
            count++;
        }
        name += segment.size + (name[segment.size] == '.');
    }
    return rank;
}

uint64_t wm_stack_rank(const char *stack)
{
    return rank_of(stack, BODY);
}

uint64_t wm_non_layer_rank(const char *name)
{
    return rank_of(name, OUTPUT);
}

bool wm_name_has_stage(const char *name)
{
    return rank_of(name, NO_STAGE) != 0;
}

bool wm_stack_decodes(const char *stack)
{
    stage first = (stage)(wm_stack_rank(stack) >> STAGE_BITS * (MAX_STAGES - 1));
    return first != TOWER && first != ENCODER;
}
