/* Each head hashes the last few tokens to a row of its own part of a table: it multiplies each id
 * by a constant, combines the products by exclusive or, and takes the remainder by a prime. The
 * settings determine those constants. transformers stores them as tensors, and llama.cpp as keys. */
#include "family/known/ngrams.h"

#include "base/bytes.h"
#include "base/checked.h"

enum {
    MAX_SIZE = 8, /* these two are llama.cpp's limits */
    MAX_HEADS = 64
};

/* ---- The constants ---- */

typedef struct constants {
    const char *tensor;
    const char *key;
    size_t count;
    uint64_t items[MAX_HEADS];
} constants;

typedef struct hashes {
    constants lists[3];
    uint64_t rows; /* of all heads */
} hashes;

static uint64_t head_count(const wm_ngram_hparams *ngram)
{
    return ngram->size ? (ngram->size - 1) * (uint64_t)ngram->heads_per_size : 0;
}

static uint64_t splitmix64(uint64_t state)
{
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9;
    state = (state ^ state >> 27) * 0x94D049BB133111EB;
    return state ^ state >> 31;
}

static uint64_t first_prime_from(uint64_t number)
{
    number = wm_max(number, 2);
    for (uint64_t divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0) {
            number++;
            divisor = 1;
        }
    }
    return number;
}

static hashes hashes_of(const wm_ngram_hparams *ngram)
{
    size_t heads = (size_t)wm_min(head_count(ngram), MAX_HEADS);
    size_t size = (size_t)wm_min(ngram->size, MAX_SIZE);
    hashes self = {{{"layer_multipliers", "ple.layer_multipliers", size},
                    {"ngram_heads_offsets", "ple.head_offsets", heads},
                    {"ngram_heads_vocab_sizes", "ple.head_vocab_sizes", heads}}};
    /* A multiplier is odd, and its product with any id fits in 63 bits. */
    uint64_t bound = INT64_MAX / wm_max(ngram->vocab_size, 1) / 2;
    for (size_t i = 0; i < self.lists[0].count; i++) {
        uint64_t random = splitmix64(ngram->seed + (i + 2) * (uint64_t)0x9E3779B97F4A7C15);
        self.lists[0].items[i] = 2 * (random % bound) + 1;
    }
    uint64_t least = ngram->least_head_rows;
    for (size_t i = 0; i < heads; i++) {
        uint64_t rows = first_prime_from(least);
        self.lists[1].items[i] = self.rows;
        self.lists[2].items[i] = rows;
        self.rows += rows;
        least = rows + 1;
    }
    return self;
}

static void store(const constants *list, uint8_t *bytes)
{
    for (size_t i = 0; i < list->count; i++) {
        wm_store_le(bytes + i * sizeof *list->items, sizeof *list->items, list->items[i]);
    }
}

bool wm_has_ngrams(const wm_scope *at)
{
    return at->hp->ngram.size && at->hp->ngram.layer == at->number;
}

static bool has_table(const wm_scope *at)
{
    return at->hp->ngram.size && at->hp->ngram.layer < at->hp->layer_count;
}

/* ---- Settings and keys ---- */

#define DIVISOR "make_ngram_vocab_size_divisible_by"

static void recover(wm_config *config)
{
    if (!wm_value_count(wm_take_key(config, "ple.layers"))) {
        return;
    }
    wm_value *ids = ARENA_NEW(config->arena, wm_value);
    config->is_out_of_memory |= !ids;
    if (ids) {
        *ids = wm_uint_value((uint64_t)wm_layer_key(config, "ple.layers", 0) + 1);
        wm_set(config, "ple_layer_ids", wm_array_value(ids, 1));
    }
    wm_assume_size(config, "ngram_vocab_size_base", wm_layer_key(config, "ple.head_vocab_sizes", 0));
    wm_assume_size(config, DIVISOR, wm_rows_of(config, "per_layer_token_embd.weight"));
}

static void read_table(wm_config *config, wm_hparams *hp)
{
    wm_ngram_hparams *ngram = &hp->ngram;
    const wm_value *ids = wm_get(config, "ple_layer_ids");
    if (!wm_value_count(ids)) {
        ngram->size = 0;
        return;
    }
    /* A wrapper's own end token does not count. */
    const wm_value *ends = config->source == WM_CONFIG_GGUF
                               ? wm_get(config, "eos_token_id")
                               : wm_value_find(config->given, "eos_token_id");
    ngram->end_token = wm_count_in(config, wm_item_of(config, ends, 0, "eos_token_id"), "eos_token_id");
    ngram->layer = wm_count_in(config, wm_item_of(config, ids, 0, "ple_layer_ids"), "ple_layer_ids") - 1;
    ngram->vocab_size = hp->vocab_size;
    ngram->head_dim = wm_quotient(hp->hidden_size, head_count(ngram));
    uint64_t rows = wm_round_up(hashes_of(ngram).rows, wm_max(wm_get_count(config, DIVISOR, 1), 1));
    ngram->row_count = rows <= INT32_MAX ? (uint32_t)rows : 0;
    if (ngram->layer < hp->layer_count && ngram->conv_kernel) {
        uint32_t history = wm_size_product(ngram->conv_kernel - 1, ngram->size);
        hp->layers[ngram->layer].extra_state =
            (uint64_t)history * wm_size_product(hp->hyper.count, hp->hidden_size);
    }
}

static void check_table(wm_checker *check, const wm_hparams *hp)
{
    const wm_ngram_hparams *ngram = &hp->ngram;
    if (!wm_value_count(wm_get(check->config, "ple_layer_ids"))) {
        return;
    }
    wm_require(check,
               wm_value_count(wm_get(check->config, "ple_layer_ids")) == 1 &&
                   ngram->layer < hp->stored_layer_count &&
                   hp->layers[ngram->layer].mixer == WM_MIXER_DELTA_NET,
               WM_CODE_UNSUPPORTED_SETTING,
               "has the ple_layer_ids %s, and llama.cpp takes one layer, with linear attention",
               wm_show(check, "ple_layer_ids"));
    wm_require(check,
               ngram->size <= MAX_SIZE && head_count(ngram) <= MAX_HEADS &&
                   wm_divides(head_count(ngram), hp->hidden_size) &&
                   wm_get_count(check->config, "ple_embed_dim", hp->hidden_size) == hp->hidden_size,
               WM_CODE_UNSUPPORTED_SETTING,
               "has n-grams that llama.cpp cannot follow: it takes an ngram_size of up to %d, and "
               "up to %d heads that make up the hidden_size", MAX_SIZE, MAX_HEADS);
}

static void write_constants(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_scope first = wm_scope_at(keys->config, 0);
    if (!has_table(&first)) {
        return;
    }
    hashes all = hashes_of(&hp->ngram);
    wm_value items[MAX_HEADS] = {wm_uint_value(hp->ngram.layer)};
    wm_put_list(keys, "ple.layers", WM_DTYPE_I32, items, 1);
    wm_put_count(keys, "ple.eos_token_id", hp->ngram.end_token);
    for (const constants *list = all.lists; list < all.lists + COUNT_OF(all.lists); list++) {
        for (size_t i = 0; i < list->count; i++) {
            items[i] = wm_uint_value(list->items[i]);
        }
        wm_put_list(keys, list->key, WM_DTYPE_U64, items, list->count);
    }
}

/* ---- The constants as tensors ---- */

static wm_status compare(const wm_config *config, const constants *list, const wm_tensor *stored,
                         wm_error *error)
{
    uint8_t ours[sizeof list->items] = {0};
    uint8_t theirs[sizeof list->items] = {0};
    store(list, ours);
    if (stored->dtype == WM_DTYPE_I64 && wm_tensor_value_count(stored) == list->count) {
        TRY(wm_tensor_read(stored, theirs, (size_t)stored->bytes, NULL, error));
    }
    if (memcmp(ours, theirs, sizeof ours) != 0) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%.200s is not what the seed, vocab_size and ngram_vocab_size_base of %s give. "
                    "Check that the config belongs to these weights.", stored->name, config->file);
    }
    return WM_STATUS_OK;
}

/* transformers would use the stored ones. */
static wm_status compare_constants(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    (void)draft;
    hashes all = hashes_of(&config->hparams.ngram);
    for (size_t i = 0; config->hparams.ngram.size && i < config->catalog->entries.count; i++) {
        const wm_tensor *tensor = config->catalog->entries.items[i].tensor;
        for (const constants *list = all.lists; list < all.lists + COUNT_OF(all.lists); list++) {
            if (wm_ends_with(tensor->name, list->tensor)) {
                TRY(compare(config, list, tensor, error));
            }
        }
    }
    return WM_STATUS_OK;
}

static wm_status restore_constants(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    wm_scope first = wm_scope_at(config, 0);
    hashes all = hashes_of(&config->hparams.ngram);
    for (size_t i = 0; has_table(&first) && i < COUNT_OF(all.lists); i++) {
        const constants *list = &all.lists[i];
        int64_t count = (int64_t)list->count;
        uint8_t *bytes = ARENA_ARRAY(draft->arena, uint8_t, sizeof list->items);
        const char *name = wm_arena_format(draft->arena, "model.layers.%u.ple.ple_embedding.%s",
                                           config->hparams.ngram.layer, list->tensor);
        TRY_ALLOC(bytes && name, error);
        store(list, bytes);
        wm_tensor *tensor;
        TRY(wm_make_constant(draft->arena, draft->settings->owner, name, bytes, 2 * count, &tensor,
                             error));
        TRY(wm_make_reinterpreted(draft->arena, tensor, WM_DTYPE_I64, &count, 1, &tensor, error));
        TRY(wm_catalog_append_as(draft, tensor, name, error));
    }
    return WM_STATUS_OK;
}

/* llama.cpp does not read ple.seed, which is for conversion from GGUF. */
const wm_trait wm_ngrams = {
    .defaults = JSON({
        "ple_layer_ids": null, "ple_embed_dim": null, "ple_conv_kernel_size": 4, "ngram_size": 3,
        "heads_per_ngram": 8, "ngram_vocab_size_base": 20000000, "seed": 1234,
        "make_ngram_vocab_size_divisible_by": 128, "eos_token_id": null, "image_token_id": null
    }),
    .bindings = BINDINGS(
        {"ngram_size", FIELD(ngram.size), "ple.ngram_size", 0, has_table},
        {"heads_per_ngram", FIELD(ngram.heads_per_size), "ple.heads_per_ngram", 0, has_table},
        {"ple_conv_kernel_size", FIELD(ngram.conv_kernel), "ple.conv_kernel", 0, has_table},
        {"seed", FIELD(ngram.seed), "ple.seed", WM_KEY_MAY_BE_ZERO, has_table},
        {"eos_token_id", COMPUTED, "ple.eos_token_id", 0, has_table},
        {"image_token_id", FIELD(ngram.image_token), "ple.image_token_id", WM_KEY_OPTIONAL,
         has_table},
        {"ngram_vocab_size_base", FIELD(ngram.least_head_rows)},
        {NULL, FIELD(ngram.head_dim), "embedding_length_per_layer_input", 0, has_table}),
    .harmless = GLOBS("split_ngram_parts", "number_of_conv_states"),
    .recover = recover,
    .read = read_table,
    .check = check_table,
    .write = write_constants,
    .add_tensors = compare_constants,
    .restore_tensors = restore_constants,
};

#define TABLE "layers.#.ple.ple_embedding.ngram_embedding."

const wm_rule wm_ngram_rules[] = {
    {TABLE "weight", "per_layer_token_embd.weight", "ngram_rows, ngram_head_dim"},
    {TABLE "shard_@.weight", "per_layer_token_embd.weight", "ngram_rows, ngram_head_dim", NULL,
     WM_RULE_VARIANT | WM_RULE_SHARDS},
    {"layers.#.ple.key_proj.*", "blk.#.ple_key.*", STREAMS ", hidden_size"},
    {"layers.#.ple.value_proj.*", "blk.#.ple_value.*", "hidden_size, hidden_size"},
    {"layers.#.ple.norm_key.*", "blk.#.ple_norm_key.*", STREAMS, STEPS(PLUS_ONE)},
    {"layers.#.ple.norm_query.*", "blk.#.ple_norm_query.*", STREAMS, STEPS(PLUS_ONE)},
    {"layers.#.ple.norm_conv.*", "blk.#.ple_norm_conv.*", STREAMS, STEPS(PLUS_ONE)},
    {"layers.#.ple.conv1d.*", "blk.#.ple_conv1d.*", STREAMS ", 1, ple_conv_kernel_size",
     STEPS(FILTERS)},
    {0},
};
