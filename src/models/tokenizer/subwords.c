/* The three algorithms, with transformers' ways of breaking ties. Each function that returns a bool
 * is false when memory runs out. */
#include "tokenizer/subwords.h"

#include <math.h>

#include "base/unicode.h"

enum {
    NO_ID = -1,
    /* A word's positions are 32 bits, and byte-level spelling can double its size. */
    MAX_WORD_BYTES = 1 << 30,
    /* SentencePiece scores an unknown character this far below the worst token. */
    UNKNOWN_PENALTY = 10
};

/* ---- The tables ---- */

static wm_text token_at(const void *context, size_t id)
{
    const wm_subwords *self = context;
    return self->tokens[id].text;
}

static wm_text merge_at(const void *context, size_t rank)
{
    const wm_subwords *self = context;
    return (wm_text){self->merges[rank].as.string, self->merges[rank].count};
}

static void measure_scored_tokens(wm_subwords *self, size_t count)
{
    float worst = 0;
    for (size_t id = 0; id < count; id++) {
        const wm_token *token = &self->tokens[id];
        if (token->text.size > self->longest) {
            self->longest = token->text.size;
        }
        if (token->type == WM_TOKEN_NORMAL) {
            worst = fminf(worst, token->score);
        }
    }
    self->unknown_score = (double)worst - (double)UNKNOWN_PENALTY;
}

wm_status wm_index_subwords(wm_subwords *self, const wm_vocabulary *vocabulary)
{
    wm_arena *arena = vocabulary->draft->arena;
    self->tokens = vocabulary->tokens.items;
    self->merges = vocabulary->merges.items;
    self->hash_key = vocabulary->draft->settings->hash_key;
    self->ids = (wm_table){.name_at = token_at, .context = self};
    self->ranks = (wm_table){.name_at = merge_at, .context = self};
    TRY_ALLOC(wm_table_reserve(&self->ids, arena, vocabulary->tokens.count) &&
                  wm_table_reserve(&self->ranks, arena, vocabulary->merges.count),
              vocabulary->error);
    /* Of a token or a merge that is listed twice, transformers takes the later. */
    for (size_t id = vocabulary->tokens.count; id-- > 0;) {
        if (self->tokens[id].type) {
            wm_table_insert(&self->ids, wm_hash(self->hash_key, token_at(self, id)), id);
        }
    }
    for (size_t rank = vocabulary->merges.count; rank-- > 0;) {
        wm_table_insert(&self->ranks, wm_hash(self->hash_key, merge_at(self, rank)), rank);
    }
    if (self->algorithm == WM_ALGORITHM_UNIGRAM) {
        measure_scored_tokens(self, vocabulary->tokens.count);
    }
    return WM_STATUS_OK;
}

static int32_t find_id(const wm_subwords *self, wm_text text)
{
    size_t id = wm_table_find(&self->ids, text, wm_hash(self->hash_key, text));
    return id == WM_TABLE_ABSENT ? NO_ID : (int32_t)id;
}

/* Valid until the next call. Failure is left in work->key. */
static wm_text join(wm_subword_work *work, wm_text left, const char *between, wm_text right)
{
    work->key.count = 0;
    wm_builder_add(&work->key, left.data, left.size);
    wm_builder_string(&work->key, between);
    wm_builder_add(&work->key, right.data, right.size);
    return work->key.failed ? wm_text_of("") : (wm_text){work->key.items, work->key.count};
}

static bool add_id(wm_subword_work *work, int32_t id)
{
    return VECTOR_PUSH(work->arena, &work->ids, id);
}

/* ---- Characters that have no token ---- */

static int32_t find_byte(const wm_subwords *self, char byte)
{
    static const char digits[] = "0123456789ABCDEF";
    const char name[] = {'<', '0', 'x', digits[(uint8_t)byte >> 4], digits[byte & 15], '>'};
    return find_id(self, (wm_text){name, sizeof name});
}

static bool add_unknown(const wm_subwords *self, wm_text character, wm_subword_work *work)
{
    bool has_bytes = self->falls_back_on_bytes;
    for (size_t i = 0; has_bytes && i < character.size; i++) {
        has_bytes = find_byte(self, character.data[i]) != NO_ID;
    }
    for (size_t i = 0; has_bytes && i < character.size; i++) {
        if (!add_id(work, find_byte(self, character.data[i]))) {
            return false;
        }
    }
    bool is_fused = self->fuses_unknown && work->ids.count &&
                    work->ids.items[work->ids.count - 1] == self->unknown;
    return has_bytes || is_fused || self->unknown == NO_ID || add_id(work, self->unknown);
}

/* ---- BPE: join the neighbours whose merge comes first, and the leftmost of equals ---- */

#define NO_SYMBOL UINT32_MAX
#define NO_RANK UINT32_MAX

/* A token of the word, in a doubly linked list. */
struct wm_bpe_symbol {
    int32_t id;
    uint32_t rank; /* of its merge with the next */
    uint32_t previous;
    uint32_t next;
};

/* The queue is a binary heap of rank << 32 | position, with the least at the root. */
static void enqueue(wm_subword_work *work, uint64_t entry)
{
    uint64_t *heap = work->queue.items;
    size_t at = work->queue.count++;
    for (; at && heap[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    heap[at] = entry;
}

static uint64_t dequeue(wm_subword_work *work)
{
    uint64_t *heap = work->queue.items;
    uint64_t least = heap[0];
    size_t count = --work->queue.count;
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[count] <= heap[child]) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = heap[count];
    return least;
}

static wm_text join_with_next(const wm_subwords *self, wm_subword_work *work, uint32_t position,
                              const char *between)
{
    const struct wm_bpe_symbol *left = &work->symbols.items[position];
    const struct wm_bpe_symbol *right = &work->symbols.items[left->next];
    return join(work, self->tokens[left->id].text, between, self->tokens[right->id].text);
}

/* Queues the merge of a symbol with the next, if there is one. */
static void rank_pair(const wm_subwords *self, wm_subword_work *work, uint32_t position)
{
    struct wm_bpe_symbol *symbol = &work->symbols.items[position];
    symbol->rank = NO_RANK;
    if (symbol->next == NO_SYMBOL) {
        return;
    }
    wm_text merge = join_with_next(self, work, position, " ");
    size_t rank = wm_table_find(&self->ranks, merge, wm_hash(self->hash_key, merge));
    if (rank != WM_TABLE_ABSENT) {
        symbol->rank = (uint32_t)rank;
        enqueue(work, (uint64_t)rank << 32 | position);
    }
}

static void merge_pair(const wm_subwords *self, wm_subword_work *work, uint32_t position)
{
    struct wm_bpe_symbol *symbols = work->symbols.items;
    struct wm_bpe_symbol *left = &symbols[position];
    int32_t id = find_id(self, join_with_next(self, work, position, ""));
    if (id == NO_ID) {
        return;
    }
    symbols[left->next].rank = NO_RANK;
    left->id = id;
    left->next = symbols[left->next].next;
    if (left->next != NO_SYMBOL) {
        symbols[left->next].previous = position;
    }
    rank_pair(self, work, position);
    if (left->previous != NO_SYMBOL) {
        rank_pair(self, work, left->previous);
    }
}

/* Merges work->ids in place. */
static bool apply_merges(const wm_subwords *self, wm_subword_work *work)
{
    uint32_t count = (uint32_t)work->ids.count;
    /* A merge takes one entry from the queue, and adds at most two. */
    if (!VECTOR_RESERVE(work->arena, &work->symbols, count) ||
        !VECTOR_RESERVE(work->arena, &work->queue, 2 * (size_t)count)) {
        return false;
    }
    struct wm_bpe_symbol *symbols = work->symbols.items;
    for (uint32_t i = 0; i < count; i++) {
        symbols[i] = (struct wm_bpe_symbol){.id = work->ids.items[i],
                                            .previous = i ? i - 1 : NO_SYMBOL,
                                            .next = i + 1 < count ? i + 1 : NO_SYMBOL};
    }
    for (uint32_t i = 0; i < count; i++) {
        rank_pair(self, work, i);
    }
    while (work->queue.count) {
        uint64_t entry = dequeue(work);
        uint32_t position = (uint32_t)entry;
        /* The entry is stale if either symbol has since been merged with another. */
        if (symbols[position].rank == entry >> 32) {
            merge_pair(self, work, position);
        }
    }
    work->ids.count = 0;
    for (uint32_t i = 0; i < count; i = symbols[i].next) {
        work->ids.items[work->ids.count++] = symbols[i].id;
    }
    return true;
}

static bool cut_by_merges(const wm_subwords *self, wm_text word, wm_subword_work *work)
{
    int32_t whole = self->ignores_merges ? find_id(self, word) : NO_ID;
    if (whole != NO_ID) {
        return add_id(work, whole);
    }
    for (size_t start = 0, end = 0; start < word.size; start = end) {
        wm_next_character(word, &end);
        wm_text character = wm_text_between(word, start, end);
        int32_t id = find_id(self, character);
        if (!(id == NO_ID ? add_unknown(self, character, work) : add_id(work, id))) {
            return false;
        }
    }
    return apply_merges(self, work);
}

static bool cut_bytes_by_merges(const wm_subwords *self, wm_text word, wm_subword_work *work)
{
    wm_builder *spelling = &work->spelling;
    spelling->count = 0;
    for (size_t i = 0; i < word.size; i++) {
        wm_add_character(spelling, wm_byte_to_unicode((uint8_t)word.data[i]));
    }
    return !spelling->failed &&
           cut_by_merges(self, (wm_text){spelling->items, spelling->count}, work);
}

/* ---- Unigram: the tokens with the highest sum of scores, by Viterbi's algorithm ---- */

/* The best tokens for the bytes before a position. */
struct wm_best_path {
    double score;
    int32_t id;    /* of the last token, or NO_ID for an unknown character */
    uint32_t size; /* of that token; 0 while no path ends here */
    size_t next;   /* the end of the following token, on the best path through the whole word */
};

static void offer_path(struct wm_best_path *paths, size_t start, size_t end, int32_t id,
                       double score)
{
    double total = paths[start].score + score;
    if (!paths[end].size || total > paths[end].score) {
        paths[end] = (struct wm_best_path){total, id, (uint32_t)(end - start), 0};
    }
}

static void extend_paths(const wm_subwords *self, wm_text word, size_t start,
                         struct wm_best_path *paths)
{
    size_t end = start;
    do {
        bool is_one_character = end == start;
        wm_next_character(word, &end);
        int32_t id = find_id(self, wm_text_between(word, start, end));
        if (id != NO_ID) {
            offer_path(paths, start, end, id, self->tokens[id].score);
        } else if (is_one_character) {
            offer_path(paths, start, end, NO_ID, self->unknown_score);
        }
    } while (end < word.size && end - start < self->longest);
}

static bool cut_by_scores(const wm_subwords *self, wm_text word, wm_subword_work *work)
{
    if (!VECTOR_RESERVE(work->arena, &work->paths, word.size + 1)) {
        return false;
    }
    struct wm_best_path *paths = work->paths.items;
    memset(paths, 0, (word.size + 1) * sizeof *paths);
    for (size_t start = 0; start < word.size; wm_next_character(word, &start)) {
        extend_paths(self, word, start, paths);
    }
    for (size_t end = word.size; end; end -= paths[end].size) {
        paths[end - paths[end].size].next = end;
    }
    for (size_t start = 0; start < word.size; start = paths[start].next) {
        size_t end = paths[start].next;
        int32_t id = paths[end].id;
        if (!(id == NO_ID ? add_unknown(self, wm_text_between(word, start, end), work)
                          : add_id(work, id))) {
            return false;
        }
    }
    return true;
}

/* ---- WordPiece: the longest token that fits, again and again ---- */

static bool is_too_long(const wm_subwords *self, wm_text word)
{
    uint64_t length = 0;
    for (size_t at = 0; at < word.size; wm_next_character(word, &at)) {
        length++;
    }
    return length > self->max_word_length;
}

/* Moves *at past the token. NO_ID if none begins there. */
static int32_t take_longest_piece(const wm_subwords *self, wm_text word, size_t *at,
                                  wm_subword_work *work)
{
    wm_text prefix = wm_text_of(*at ? "##" : "");
    for (size_t end = word.size; end > *at; wm_previous_character(word, &end)) {
        int32_t id = find_id(self, join(work, prefix, "", wm_text_between(word, *at, end)));
        if (id != NO_ID) {
            *at = end;
            return id;
        }
    }
    return NO_ID;
}

static bool cut_greedily(const wm_subwords *self, wm_text word, wm_subword_work *work)
{
    if (is_too_long(self, word)) {
        return add_id(work, self->unknown);
    }
    for (size_t at = 0; at < word.size;) {
        int32_t id = take_longest_piece(self, word, &at, work);
        if (id == NO_ID) {
            work->ids.count = 0;
            return add_id(work, self->unknown);
        }
        if (!add_id(work, id)) {
            return false;
        }
    }
    return true;
}

wm_status wm_cut_word(const wm_subwords *self, wm_text word, wm_subword_work *work, wm_error *error)
{
    static bool (*const cut[WM_ALGORITHM_COUNT])(const wm_subwords *, wm_text,
                                                 wm_subword_work *) = {
        [WM_ALGORITHM_SENTENCEPIECE] = cut_by_merges,
        [WM_ALGORITHM_BYTE_LEVEL] = cut_bytes_by_merges,
        [WM_ALGORITHM_WORD_PIECE] = cut_greedily,
        [WM_ALGORITHM_UNIGRAM] = cut_by_scores,
    };
    if (word.size >= MAX_WORD_BYTES) {
        return FAIL(error, WM_ERR_LIMIT,
                    "the text has %s that the tokenizer takes as one word. Use a shorter text.",
                    wm_format_size(word.size).text);
    }
    work->ids.count = 0;
    work->spelling.arena = work->arena;
    work->key.arena = work->arena;
    TRY_ALLOC(cut[self->algorithm](self, word, work) && !work->key.failed, error);
    return WM_STATUS_OK;
}
