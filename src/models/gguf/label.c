/* Formats a model's name and size label. */
#include "gguf/label.h"

#include <math.h>

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static char upper(char c)
{
    return (char)(is_lower(c) ? c - 'a' + 'A' : c);
}

/* Takes the next word off `rest`. It is empty only at the end. */
static wm_text take_word(wm_text *rest, const char *separators)
{
    const char *end = rest->data + rest->size;
    const char *start = rest->data;
    while (start < end && strchr(separators, *start)) {
        start++;
    }
    const char *stop = start;
    while (stop < end && !strchr(separators, *stop)) {
        stop++;
    }
    *rest = (wm_text){stop, (size_t)(end - stop)};
    return (wm_text){start, (size_t)(stop - start)};
}

/* ---- The name ---- */

/* Acronyms, sizes and versions stay as they are. */
static bool takes_capitals(wm_text word)
{
    bool is_version = word.size > 1 && word.data[0] == 'v';
    for (size_t i = 0; i < word.size; i++) {
        char c = word.data[i];
        if (is_upper(c)) {
            return false;
        }
        is_version &= i == 0 || c == '.' || wm_is_digit(c);
    }
    return !is_version && !wm_is_digit(word.data[0]);
}

char *wm_title(wm_arena *arena, wm_text name)
{
    char *title = ARENA_ARRAY(arena, char, name.size + 1);
    char *out = title;
    for (wm_text word; title && (word = take_word(&name, "- ")).size;) {
        if (out > title) {
            *out++ = ' ';
        }
        bool capitals = takes_capitals(word);
        for (size_t i = 0; i < word.size; i++) {
            bool is_initial = i == 0 || (!is_lower(word.data[i - 1]) && !(word.data[i - 1] & 0x80));
            *out++ = (char)(capitals && is_initial ? upper(word.data[i]) : word.data[i]);
        }
    }
    return title;
}

const char *wm_neutral_name(wm_arena *arena, const char *name)
{
    /* llama.cpp looks for these in general.name. A space goes in after `letters` characters. */
    static const struct {
        const char *word;
        size_t letters;
    } triggers[] = {{"PHI3", 3}, {"PHI-3", 3}, {"MODERN-BERT", 6}};
    wm_builder neutral = {.arena = arena};
    wm_builder_string(&neutral, "");
    for (const char *at = name; *at;) {
        size_t letters = 0;
        for (size_t i = 0; i < COUNT_OF(triggers); i++) {
            size_t same = 0;
            while (at[same] && upper(at[same]) == triggers[i].word[same]) {
                same++;
            }
            if (!triggers[i].word[same]) {
                letters = triggers[i].letters;
            }
        }
        wm_builder_add(&neutral, at, letters ? letters : 1);
        if (letters) {
            wm_builder_string(&neutral, " ");
            at += letters + (at[letters] == '-');
        } else {
            at++;
        }
    }
    return neutral.failed ? NULL : neutral.items;
}

/* ---- The size ---- */

static const char units[] = "KMBT";

typedef struct parameter_counts {
    double total;
    double per_expert; /* one expert's parameters and the shared ones */
    int64_t experts;
} parameter_counts;

static parameter_counts count_parameters(const wm_catalog *draft)
{
    parameter_counts count = {0};
    for (size_t i = 0; i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        uint64_t values = 0;
        wm_shape_count(tensor->shape, tensor->rank, &values);
        int64_t expert_count = 1;
        if (values && tensor->rank == 3 && strstr(tensor->name, "_exps.")) {
            expert_count = count.experts = tensor->shape[0];
        }
        count.total += (double)values;
        count.per_expert += (double)values / (double)expert_count;
    }
    return count;
}

/* Whether a word is like "1.5B", "8x7B" or "A3B". A plain one must be near the true count, since
 * "128k" and "1M" are more often context lengths. */
static bool is_likely_size(wm_text word, double total)
{
    const char *last = word.data + word.size - 1;
    const char *unit = strchr(units, upper(*last));
    bool is_partial = upper(word.data[0]) == 'A';
    const char *at = word.data + is_partial;
    uint64_t whole;
    if (!unit || !wm_parse_digits(&at, &whole)) {
        return false;
    }
    if (*at == 'x') {
        at++;
        is_partial = wm_parse_digits(&at, &whole);
    }
    double size = (double)whole;
    if (*at == '.') {
        for (double place = 0.1; wm_is_digit(*++at); place /= 10) {
            size += place * (*at - '0');
        }
    }
    size *= pow(1000, (double)(unit - units + 1));
    return at == last && (is_partial || total == 0 || fabs(size - total) <= total * 7 / 8);
}

static void add_stated_size(wm_builder *label, wm_text name, double total)
{
    take_word(&name, "-");
    for (wm_text word; (word = take_word(&name, "-")).size;) {
        if (is_likely_size(word, total)) {
            wm_builder_format(label, "%s%.*s%c", label->count ? "-" : "", (int)word.size - 1,
                              word.data, upper(word.data[word.size - 1]));
        }
    }
}

/* With at least two digits, and a decimal point whatever the locale. */
static void add_counted_size(wm_builder *label, const parameter_counts *count)
{
    if (count->experts) {
        wm_builder_format(label, "%" PRId64 "x", count->experts);
    }
    const char *unit = units;
    double size = count->per_expert / 1000;
    for (; size > 1000 && unit[1]; unit++) {
        size /= 1000;
    }
    if (size >= 9.5) {
        wm_builder_format(label, "%.0f%c", size, *unit);
    } else {
        long tenths = lround(size * 10);
        wm_builder_format(label, "%ld.%ld%c", tenths / 10, tenths % 10, *unit);
    }
}

const char *wm_size_label(const wm_catalog *draft, const wm_text *names, size_t count)
{
    parameter_counts parameters = count_parameters(draft);
    wm_builder label = {.arena = draft->arena};
    wm_builder_string(&label, "");
    for (size_t i = 0; i < count && !label.count; i++) {
        add_stated_size(&label, names[i], parameters.total);
    }
    if (!label.count && parameters.total > 0) {
        add_counted_size(&label, &parameters);
    }
    return label.failed ? NULL : label.items;
}
