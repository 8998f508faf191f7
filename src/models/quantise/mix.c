/* The choices that llama-quantize makes. */
#include "quantise/mix.h"

#include "catalog/layer_name.h"
#include "family/config.h"
#include "family/roles.h"
#include "quantise/budget.h"

static const wm_mix mixes[] = {
    {"F32", WM_DTYPE_F32, 0},        {"F16", WM_DTYPE_F16, 1},
    {"BF16", WM_DTYPE_BF16, 32},     {"Q8_0", WM_DTYPE_Q8_0, 7},
    {"Q4_0", WM_DTYPE_Q4_0, 2},      {"Q4_1", WM_DTYPE_Q4_1, 3},
    {"Q5_0", WM_DTYPE_Q5_0, 8},      {"Q5_1", WM_DTYPE_Q5_1, 9},
    {"Q4_K_M", WM_DTYPE_Q4_K, 15},   {"Q4_K_S", WM_DTYPE_Q4_K, 14},
    {"Q5_K_M", WM_DTYPE_Q5_K, 17},   {"Q5_K_S", WM_DTYPE_Q5_K, 16},
    {"Q6_K", WM_DTYPE_Q6_K, 18},     {"IQ4_NL", WM_DTYPE_IQ4_NL, 25},
    {"IQ4_XS", WM_DTYPE_IQ4_XS, 30}, {"Q3_K_M", WM_DTYPE_Q3_K, 12},
    {"Q3_K_S", WM_DTYPE_Q3_K, 11},   {"Q3_K_L", WM_DTYPE_Q3_K, 13},
    {"Q2_K", WM_DTYPE_Q2_K, 10},     {"Q2_K_S", WM_DTYPE_Q2_K, 21},
    {"IQ3_S", WM_DTYPE_IQ3_S, 26},   {"IQ3_M", WM_DTYPE_IQ3_S, 27},
    {"IQ3_XS", WM_DTYPE_IQ3_S, 22},  {"IQ3_XXS", WM_DTYPE_IQ3_XXS, 23},
    {"IQ2_M", WM_DTYPE_IQ2_S, 29},   {"IQ2_XS", WM_DTYPE_IQ2_XS, 20},
    {"IQ2_S", WM_DTYPE_IQ2_XS, 28},  {"IQ2_XXS", WM_DTYPE_IQ2_XXS, 19},
    {"MXFP4", WM_DTYPE_MXFP4, 38},   {"MXFP4_MOE", WM_DTYPE_MXFP4, 38},
    {"NVFP4", WM_DTYPE_NVFP4, 39},
};

/* Conditions on a tensor and its model. Positions count among the tensors of one kind. */
enum {
    EIGHT_EXPERTS = 1 << 0,
    IS_70B = 1 << 1, /* 80 layers, with grouped-query attention */
    SENSITIVE_HEAD = 1 << 2,
    ORDINARY_HEAD = 1 << 3,
    FIRST_FOUR = 1 << 4,
    FIRST_SIXTEENTH = 1 << 5,
    FIRST_EIGHTH = 1 << 6,
    MORE_BITS = 1 << 7, /* use_more_bits(): the outer eighths, and every third between */
    FIRST_TWO = 1 << 8,
    GQA_4 = 1 << 9,    /* four query heads or more for each KV head */
    IMATRIX = 1 << 10, /* there is an importance matrix */
    NO_IMATRIX = 1 << 11,
    ODD_ROWS = 1 << 12,         /* rows are not whole blocks of the mix's own dtype */
    FOUR_EXPERTS = 1 << 13,     /* or more */
    MIDDLE = 1 << 14,           /* between the outer eighths */
    FIRST_EIGHTH_SEEN = 1 << 15 /* counting each of a layer's tensors of the kind */
};

/* The first row that fits a tensor gives its dtype. If none does, it has the mix's own. */
static const struct exception {
    wm_matrix_kind matrix_kind;
    const char *mixes;   /* a glob */
    unsigned conditions; /* all must hold */
    wm_dtype dtype;
} exceptions[] = {
    {WM_MATRIX_LOGITS, "Q8_0", 0, WM_DTYPE_Q8_0},
    {WM_MATRIX_LOGITS, "*", SENSITIVE_HEAD, WM_DTYPE_Q8_0},
    {WM_MATRIX_LOGITS, "*", ODD_ROWS, WM_DTYPE_Q8_0},
    {WM_MATRIX_LOGITS, "IQ2_*", 0, WM_DTYPE_Q5_K},
    {WM_MATRIX_LOGITS, "IQ3_XXS", 0, WM_DTYPE_Q5_K},
    {WM_MATRIX_LOGITS, "*", 0, WM_DTYPE_Q6_K},

    {WM_MATRIX_TOKENS, "NVFP4", 0, WM_DTYPE_IQ4_NL}, /* it can have no scale */
    {WM_MATRIX_TOKENS, "IQ2_X*", 0, WM_DTYPE_Q2_K},
    {WM_MATRIX_TOKENS, "IQ2_*", 0, WM_DTYPE_IQ3_S},
    {WM_MATRIX_TOKENS, "IQ3_XXS", 0, WM_DTYPE_IQ3_S},

    {WM_MATRIX_QUERY, "IQ3_XS", 0, WM_DTYPE_IQ3_XXS},
    {WM_MATRIX_QUERY, "IQ3_XXS", 0, WM_DTYPE_IQ2_S},

    {WM_MATRIX_KEY, "IQ2_*", EIGHT_EXPERTS, WM_DTYPE_Q4_K},
    {WM_MATRIX_KEY, "*", EIGHT_EXPERTS, WM_DTYPE_Q8_0},
    {WM_MATRIX_KEY, "IQ3_XS", 0, WM_DTYPE_IQ3_XXS},
    {WM_MATRIX_KEY, "IQ3_XXS", 0, WM_DTYPE_IQ2_S},

    {WM_MATRIX_VALUE, "IQ2_*", GQA_4, WM_DTYPE_Q4_K},
    {WM_MATRIX_VALUE, "IQ2_*", FOUR_EXPERTS, WM_DTYPE_Q4_K},
    {WM_MATRIX_VALUE, "IQ2_X*", 0, WM_DTYPE_Q2_K},
    {WM_MATRIX_VALUE, "IQ2_*", 0, WM_DTYPE_IQ3_S},
    {WM_MATRIX_VALUE, "*", EIGHT_EXPERTS, WM_DTYPE_Q8_0},
    {WM_MATRIX_VALUE, "IQ3_*", IS_70B | GQA_4, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "IQ3_M", IS_70B, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "IQ3_*", GQA_4, WM_DTYPE_Q4_K},
    {WM_MATRIX_VALUE, "IQ3_M", 0, WM_DTYPE_Q4_K},
    {WM_MATRIX_VALUE, "Q[45]_K_M", MORE_BITS, WM_DTYPE_Q6_K},
    {WM_MATRIX_VALUE, "Q[34]_K_?", IS_70B, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "Q2_K", IS_70B, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "Q2_K_S", IS_70B | GQA_4, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "Q4_K_S", FIRST_FOUR, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "IQ4_*", GQA_4, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "Q3_K_L", 0, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "Q3_K_M", FIRST_TWO, WM_DTYPE_Q5_K},
    {WM_MATRIX_VALUE, "Q3_K_M", 0, WM_DTYPE_Q4_K},
    {WM_MATRIX_VALUE, "Q2_K*", GQA_4, WM_DTYPE_Q4_K},
    {WM_MATRIX_VALUE, "Q2_K", 0, WM_DTYPE_Q3_K},

    {WM_MATRIX_OUTPUT, "IQ2_*", EIGHT_EXPERTS, WM_DTYPE_Q5_K},
    {WM_MATRIX_OUTPUT, "IQ2_[SM]", 0, WM_DTYPE_IQ3_S},
    {WM_MATRIX_OUTPUT, "Q3_K_L", SENSITIVE_HEAD, WM_DTYPE_Q4_K},
    {WM_MATRIX_OUTPUT, "Q[34]_K_[SM]", EIGHT_EXPERTS | ORDINARY_HEAD, WM_DTYPE_Q5_K},
    {WM_MATRIX_OUTPUT, "IQ[34]_*", EIGHT_EXPERTS | ORDINARY_HEAD, WM_DTYPE_Q5_K},
    {WM_MATRIX_OUTPUT, "Q2_K", EIGHT_EXPERTS | ORDINARY_HEAD, WM_DTYPE_Q5_K},
    {WM_MATRIX_OUTPUT, "Q3_K_L", EIGHT_EXPERTS, WM_DTYPE_Q3_K},
    {WM_MATRIX_OUTPUT, "Q3_K_L", 0, WM_DTYPE_Q5_K},
    {WM_MATRIX_OUTPUT, "Q3_K_M", ORDINARY_HEAD, WM_DTYPE_Q4_K},
    {WM_MATRIX_OUTPUT, "Q2_K", ORDINARY_HEAD, WM_DTYPE_Q3_K},
    {WM_MATRIX_OUTPUT, "IQ3_M", ORDINARY_HEAD, WM_DTYPE_Q4_K},
    {WM_MATRIX_OUTPUT, "IQ3_XXS", ORDINARY_HEAD, WM_DTYPE_IQ3_S},

    {WM_MATRIX_GATE, "IQ3_XS", MIDDLE, WM_DTYPE_IQ3_XXS},
    {WM_MATRIX_UP, "IQ3_XS", MIDDLE, WM_DTYPE_IQ3_XXS},

    {WM_MATRIX_DOWN, "IQ2_X*", FIRST_EIGHTH_SEEN, WM_DTYPE_Q2_K},
    {WM_MATRIX_DOWN, "IQ2_*", FIRST_EIGHTH_SEEN, WM_DTYPE_IQ3_S},
    {WM_MATRIX_DOWN, "IQ3_M", FIRST_EIGHTH, WM_DTYPE_Q4_K},
    {WM_MATRIX_DOWN, "IQ3_M", EIGHT_EXPERTS | MORE_BITS, WM_DTYPE_Q4_K},
    {WM_MATRIX_DOWN, "Q4_K_M", SENSITIVE_HEAD | FIRST_SIXTEENTH, WM_DTYPE_Q6_K},
    {WM_MATRIX_DOWN, "Q4_K_M", SENSITIVE_HEAD | MORE_BITS, WM_DTYPE_Q5_K},
    {WM_MATRIX_DOWN, "Q[45]_K_M", MORE_BITS, WM_DTYPE_Q6_K},
    {WM_MATRIX_DOWN, "Q4_K_S", ORDINARY_HEAD | FIRST_EIGHTH, WM_DTYPE_Q5_K},
    {WM_MATRIX_DOWN, "IQ4_*", NO_IMATRIX | FIRST_EIGHTH, WM_DTYPE_Q5_K},
    {WM_MATRIX_DOWN, "Q5_0", IMATRIX | FIRST_EIGHTH, WM_DTYPE_Q5_1},
    {WM_MATRIX_DOWN, "Q4_0", IMATRIX | FIRST_EIGHTH, WM_DTYPE_Q4_1},
    {WM_MATRIX_DOWN, "Q3_K_L", SENSITIVE_HEAD, WM_DTYPE_Q4_K},
    {WM_MATRIX_DOWN, "Q3_K_L", 0, WM_DTYPE_Q5_K},
    {WM_MATRIX_DOWN, "Q3_K_M", FIRST_SIXTEENTH, WM_DTYPE_Q5_K},
    {WM_MATRIX_DOWN, "Q3_K_M", ORDINARY_HEAD, WM_DTYPE_Q4_K},
    {WM_MATRIX_DOWN, "Q3_K_M", MORE_BITS, WM_DTYPE_Q4_K},
    {WM_MATRIX_DOWN, "Q2_K_S", FIRST_EIGHTH, WM_DTYPE_Q4_K},
    {WM_MATRIX_DOWN, "Q2_K", 0, WM_DTYPE_Q3_K},
};

static const char *const never_quantised[] = {
    "*_norm.weight",
    "*ffn_gate_inp.weight",
    "position_embd.weight",
    "token_types.weight",
    "*altup*",
    "*laurel*",
    "*ssm_conv1d*",
    "*shortconv.conv.weight",
    "*time_mix_first.weight",
    "*time_mix_[wvag][012].weight",
    "*time_mix_decay_w[12].weight",
    "*time_mix_lerp_fused.weight",
    "*attn_rel_b*.weight",
    "*blk.*_conv.weight",
    "*_clip.weight",
    "*_compressor_ape.weight",
    "*_res_query.weight",
    "*.position_embd*",
    "*.rel_pos*",
    "*.patch_embd*",
    "*.patch_merger*",
};
/* These may be in any float type, and stay out of blocks. */
static const char *const never_in_blocks[] = {"*per_layer_model_proj*", "*.indexer.[qk]_proj.*",
                                              NULL};

wm_status wm_find_mix(const char *name, const wm_mix **mix, wm_error *error)
{
    static const char *const aliases[][2] = {
        {"fp16", "F16"},    {"float16", "F16"}, {"bfloat16", "BF16"}, {"fp32", "F32"},
        {"float32", "F32"}, {"Q3_K", "Q3_K_M"}, {"Q4_K", "Q4_K_M"},   {"Q5_K", "Q5_K_M"}};
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        if (wm_equal_ignoring_case(name, aliases[i][0])) {
            return wm_find_mix(aliases[i][1], mix, error);
        }
    }
    for (*mix = mixes; *mix < mixes + COUNT_OF(mixes); ++*mix) {
        if (wm_equal_ignoring_case(name, (*mix)->name)) {
            return WM_STATUS_OK;
        }
    }
    return FAIL(error, WM_ERR_ARGUMENT,
                "cannot quantise to '%.100s'. Choose F32, F16, BF16, Q8_0, Q6_K, Q5_K_M, Q5_K_S, "
                "Q5_1, Q5_0, Q4_K_M, Q4_K_S, Q4_1, Q4_0, IQ4_NL, IQ4_XS, Q3_K_L, Q3_K_M, Q3_K_S, "
                "IQ3_M, IQ3_S, IQ3_XS, IQ3_XXS, Q2_K, Q2_K_S, IQ2_M, IQ2_S, IQ2_XS, IQ2_XXS, "
                "MXFP4, MXFP4_MOE or NVFP4.",
                name);
}

const wm_mix *wm_mix_of(wm_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        if (mixes[i].dtype == dtype) {
            return &mixes[i];
        }
    }
    return NULL;
}

bool wm_may_quantise(const wm_tensor *tensor)
{
    bool has_rows = tensor->rank >= 2 &&
                    wm_tensor_value_count(tensor) > (uint64_t)tensor->shape[tensor->rank - 1];
    return has_rows && !wm_is_integer(tensor->dtype) && wm_ends_with(tensor->name, "weight") &&
           !wm_any_glob_matches(never_quantised, COUNT_OF(never_quantised), tensor->name);
}

bool wm_may_be_in_blocks(const wm_tensor *tensor)
{
    return wm_may_quantise(tensor) && !wm_globs_match(never_in_blocks, tensor->name);
}

typedef struct mix_state {
    const wm_mix *mix;
    const wm_family *family; /* or NULL */
    unsigned conditions;     /* of the model */
    bool has_head;
    uint64_t experts;
    uint64_t layers;
    uint64_t value_count;
    uint64_t seen[WM_MATRIX_LOGITS + 1];
} mix_state;

static wm_status of_first_layer(const wm_config *config, const char *key, uint64_t fallback,
                                uint64_t *count, wm_error *error)
{
    const wm_value *value = wm_config_key(config, key);
    if (wm_value_type_of(value) == WM_VALUE_ARRAY && value->count) {
        TRY(wm_value_items(value, &value, error));
    }
    *count = value ? wm_value_uint(value) : fallback;
    return WM_STATUS_OK;
}

static wm_status read_hyperparameters(mix_state *self, const wm_catalog *catalog, wm_error *error)
{
    wm_config config;
    TRY(wm_config_of_keys(catalog, &config, error));
    self->family = config.family;
    self->has_head = wm_catalog_named(catalog, "output.weight");
    self->experts = wm_value_uint(wm_config_key(&config, "expert_count"));
    self->layers = wm_value_uint(wm_config_key(&config, "block_count"));
    bool is_sensitive = config.family && config.family->flags & WM_FAMILY_SENSITIVE_HEAD;
    self->conditions |= is_sensitive ? SENSITIVE_HEAD : ORDINARY_HEAD;
    if (self->experts == 8) {
        self->conditions |= EIGHT_EXPERTS;
    }
    if (self->experts >= 4) {
        self->conditions |= FOUR_EXPERTS;
    }
    uint64_t heads;
    uint64_t kv_heads;
    TRY(of_first_layer(&config, "attention.head_count", 0, &heads, error));
    TRY(of_first_layer(&config, "attention.head_count_kv", heads, &kv_heads, error));
    if (kv_heads && heads / kv_heads >= 4) {
        self->conditions |= GQA_4;
    }
    if (config.family && config.family->flags & WM_FAMILY_HAS_70B && self->layers == 80 &&
        heads != kv_heads) {
        self->conditions |= IS_70B;
    }
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const char *name = catalog->entries.items[i].tensor->name;
        self->value_count += wm_ends_with(name, ".weight") &&
                             wm_standard_purpose(name).matrix_kind == WM_MATRIX_VALUE;
    }
    return WM_STATUS_OK;
}

static unsigned conditions_of(mix_state *self, const wm_tensor *tensor, wm_matrix_kind matrix_kind)
{
    uint64_t seen = self->seen[matrix_kind]++;
    uint64_t position = seen;
    uint64_t count = matrix_kind == WM_MATRIX_VALUE ? self->value_count : self->layers;
    wm_layer_name_parts parts;
    /* A layer with experts has several feed-forward blocks. */
    bool is_feed_forward = matrix_kind >= WM_MATRIX_GATE && matrix_kind <= WM_MATRIX_DOWN;
    if (is_feed_forward && self->experts > 1 && wm_parse_layer_name(tensor->name, NULL, &parts)) {
        position = parts.number;
    }
    bool is_middle = position >= count / 8 && position < 7 * count / 8;
    bool uses_more_bits = !is_middle || (position - count / 8) % 3 == 2;
    bool is_odd = tensor->shape[tensor->rank - 1] % wm_dtypes[self->mix->dtype].block_values;
    return self->conditions | (position < 2 ? FIRST_TWO : 0) | (position < 4 ? FIRST_FOUR : 0) |
           (position < count / 16 ? FIRST_SIXTEENTH : 0) |
           (position < count / 8 ? FIRST_EIGHTH : 0) | (uses_more_bits ? MORE_BITS : 0) |
           (is_odd ? ODD_ROWS : 0) | (is_middle ? MIDDLE : 0) |
           (seen < count / 8 ? FIRST_EIGHTH_SEEN : 0);
}

static wm_dtype preferred_type(mix_state *self, const wm_tensor *tensor)
{
    wm_matrix_kind matrix_kind = wm_standard_purpose(tensor->name).matrix_kind;
    if (matrix_kind == WM_MATRIX_TOKENS && !self->has_head) {
        matrix_kind = WM_MATRIX_LOGITS;
    }
    if (self->family && wm_globs_match(self->family->sensitive, tensor->name)) {
        return WM_DTYPE_Q8_0;
    }
    if (wm_ends_with(self->mix->name, "_MOE")) {
        return strstr(tensor->name, "_exps.") ? self->mix->dtype : WM_DTYPE_Q8_0;
    }
    unsigned conditions = conditions_of(self, tensor, matrix_kind);
    for (const struct exception *row = exceptions; row < exceptions + COUNT_OF(exceptions); row++) {
        if (row->matrix_kind == matrix_kind && !(row->conditions & ~conditions) &&
            wm_glob_matches(row->mixes, self->mix->name)) {
            return row->dtype;
        }
    }
    return self->mix->dtype;
}

wm_dtype wm_fallback_type(wm_dtype dtype, int64_t row)
{
    if (row % wm_dtypes[dtype].block_values == 0) {
        return dtype;
    }
    if (row % 32) {
        return WM_DTYPE_F16;
    }
    switch (dtype) {
    case WM_DTYPE_Q2_K:
    case WM_DTYPE_Q3_K:
        return WM_DTYPE_Q4_0;
    case WM_DTYPE_IQ2_XXS:
    case WM_DTYPE_IQ2_XS:
    case WM_DTYPE_IQ2_S:
    case WM_DTYPE_IQ3_XXS:
    case WM_DTYPE_IQ3_S:
    case WM_DTYPE_IQ4_XS:
    case WM_DTYPE_NVFP4:
        return WM_DTYPE_IQ4_NL;
    case WM_DTYPE_Q4_K:
        return WM_DTYPE_Q5_0;
    case WM_DTYPE_Q5_K:
        return WM_DTYPE_Q5_1;
    default:
        return WM_DTYPE_Q8_0;
    }
}

/* The state is a copy, since it counts the matrices that it has seen. */
static void apply(mix_state self, const wm_mix *mix, const wm_catalog *catalog, wm_dtype *dtypes)
{
    bool in_blocks = wm_is_blocks(mix->dtype);
    self.mix = mix;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        bool is_spared = self.family && wm_globs_match(self.family->unquantised, tensor->name);
        if (in_blocks && wm_may_be_in_blocks(tensor) && !is_spared) {
            dtypes[i] = preferred_type(&self, tensor);
        } else if (!in_blocks && wm_may_quantise(tensor)) {
            dtypes[i] = mix->dtype;
        }
    }
}

wm_status wm_apply_mix(const wm_mix *mix, bool has_measurements, const wm_catalog *catalog,
                       wm_dtype *dtypes, wm_error *error)
{
    mix_state self = {.conditions = has_measurements ? IMATRIX : NO_IMATRIX};
    TRY(read_hyperparameters(&self, catalog, error));
    apply(self, mix, catalog, dtypes);
    return WM_STATUS_OK;
}

wm_status wm_spare_sensitive(const wm_catalog *catalog, wm_dtype *dtypes, bool *is_free,
                             wm_error *error)
{
    wm_config config;
    TRY(wm_config_of_keys(catalog, &config, error));
    for (size_t i = 0; config.family && i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (wm_globs_match(config.family->unquantised, tensor->name)) {
            is_free[i] = false;
        } else if (is_free[i] && wm_globs_match(config.family->sensitive, tensor->name)) {
            dtypes[i] = wm_fallback_type(WM_DTYPE_Q8_0, tensor->shape[tensor->rank - 1]);
            is_free[i] = false;
        }
    }
    return WM_STATUS_OK;
}

static uint64_t distance_between(const wm_catalog *catalog, const wm_dtype *dtypes,
                                 const wm_dtype *preferred)
{
    uint64_t distance = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (wm_may_be_in_blocks(tensor) && preferred[i]) {
            wm_dtype dtype = wm_fallback_type(preferred[i], tensor->shape[tensor->rank - 1]);
            uint64_t own = wm_padded_bytes(tensor, dtypes[i]);
            uint64_t other = wm_padded_bytes(tensor, dtype);
            /* Between types of one size, the same one is nearer. */
            distance += (own > other ? own - other : other - own) + (dtypes[i] != preferred[i]);
        }
    }
    return distance;
}

wm_status wm_nearest_mix(const wm_catalog *catalog, const wm_dtype *dtypes, const wm_mix **nearest,
                         wm_error *error)
{
    wm_dtype *preferred = ARENA_ARRAY(catalog->arena, wm_dtype, catalog->entries.count);
    TRY_ALLOC(preferred, error);
    mix_state self = {.conditions = NO_IMATRIX};
    TRY(read_hyperparameters(&self, catalog, error));
    uint64_t least = UINT64_MAX;
    for (const wm_mix *mix = mixes; mix < mixes + COUNT_OF(mixes); mix++) {
        apply(self, mix, catalog, preferred);
        uint64_t distance = distance_between(catalog, dtypes, preferred);
        if (distance < least) {
            least = distance;
            *nearest = mix;
        }
    }
    return WM_STATUS_OK;
}
