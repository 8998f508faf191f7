/* The encoder and its parts. In tests/peers, transformers is the judge of the same rules. */
#include "base/bytes.h"
#include "eval/texts.h"
#include "fixtures.h"
#include "gguf/translate.h"
#include "tokenizer/normaliser.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/word_pattern.h"

#define MODELS CORPUS "/../models/"
#define MARK WM_SPACE_MARK
#define ACUTE u8"\u0301"
#define DOT_BELOW u8"\u0323"

static const char *repeated(const char *unit, size_t count, const char *end)
{
    wm_builder text = {.arena = &scratch};
    while (count--) {
        wm_builder_string(&text, unit);
    }
    wm_builder_string(&text, end);
    CHECK(!text.failed);
    return text.items;
}

/* ---- Normalisers ---- */

static const char *normalised(wm_normaliser_kind kind, wm_text argument, const char *text)
{
    wm_builder out = {.arena = &scratch};
    wm_builder_string(&out, "");
    wm_apply_normaliser(&(wm_normaliser){kind, argument}, wm_text_of(text), &out);
    return out.items;
}

static void each_normaliser_changes_only_its_own(void)
{
    static const struct {
        wm_normaliser_kind kind;
        const char *text;
        const char *result;
    } cases[] = {
        {WM_NORMALISE_NFD, u8"\u1EAD\uAC01\uFB01",
         "a" DOT_BELOW u8"\u0302\u1100\u1161\u11A8\uFB01"},
        {WM_NORMALISE_NFC, u8"a\u0302" DOT_BELOW u8"\u1100\u1161\u11A8", u8"\u1EAD\uAC01"},
        {WM_NORMALISE_NFC, ACUTE u8"a\u0305" ACUTE u8"\u212B", ACUTE u8"a\u0305" ACUTE u8"\u00C5"},
        {WM_NORMALISE_NFC, u8"\u0958", u8"\u0915\u093C"},
        {WM_NORMALISE_NFKC, u8"\uFB01\uFF21" ACUTE, u8"fi\u00C1"},
        {WM_NORMALISE_CLEAN, u8"a\x01\u200D\uFFFD\t\u3000b", "a  b"},
        {WM_NORMALISE_PAD_CHINESE, u8"a\u4F60\u3042", u8"a \u4F60 \u3042"},
        {WM_NORMALISE_DROP_ACCENTS, "e" ACUTE u8"\u093E", u8"e\u093E"},
        {WM_NORMALISE_LOWER_CASE, u8"Az\u0100\u0101\u03A3\u0130", u8"az\u0101\u0101\u03C3i\u0307"},
        {WM_NORMALISE_STRIP_LEFT, u8"\u3000 a ", "a "},
        {WM_NORMALISE_STRIP_RIGHT, u8" a \u3000", " a"},
        {WM_NORMALISE_PREPEND, "a", "_a"},
        {WM_NORMALISE_REPLACE_SPACES, " a  b", "_a__b"},
        {WM_NORMALISE_REPLACE_RUNS, " a   b", " a_b"},
        {WM_NORMALISE_REPLACE_FIRST_MARK, MARK "a" MARK, "_a" MARK},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        on_case("%zu", i);
        CHECK_STRING(normalised(cases[i].kind, wm_text_of("_"), cases[i].text), cases[i].result);
    }
}

static void a_charsmap_replaces_a_short_cluster_whole(void)
{
    /* The root's child for 'A' has a leaf at 'A' ^ 1, with the offset 0. */
    uint8_t table[4 + 512 + 3] = {0};
    wm_store_le(table, 4, 512);
    wm_store_le(table + 4 + 4 * (size_t)'A', 4, 1U << 10 | 0x100 | 'A');
    memcpy(table + 4 + 512, "xy", 3);
    wm_text charsmap = {(const char *)table, sizeof table};
    CHECK(wm_charsmap_is_sound(charsmap));
    CHECK_STRING(normalised(WM_NORMALISE_CHARSMAP, charsmap, "bA\r\nA" ACUTE), "bxy\r\nxy");
    CHECK_STRING(normalised(WM_NORMALISE_CHARSMAP, charsmap, "A" ACUTE ACUTE ACUTE),
                 "xy" ACUTE ACUTE ACUTE);
    CHECK(!wm_charsmap_is_sound((wm_text){charsmap.data, charsmap.size - 1}));
    CHECK(!wm_charsmap_is_sound((wm_text){charsmap.data, 100}));
}

/* ---- Patterns ---- */

/* Each match, with a bar after it. */
static const char *matches_of(const char *pattern, const char *text)
{
    wm_word_search search = {.pattern = wm_compile_word_pattern(&scratch, pattern),
                             .arena = &scratch};
    wm_builder out = {.arena = &scratch};
    size_t start;
    wm_builder_string(&out, "");
    CHECK(search.pattern && wm_start_word_search(&search, wm_text_of(text)));
    for (size_t end = 0; wm_find_word(&search, end, &start, &end) && start < end;) {
        wm_builder_add(&out, text + start, end - start);
        wm_builder_string(&out, "|");
    }
    return out.items;
}

static void patterns_split_as_their_owners_do(void)
{
    static const struct {
        const char *name;
        size_t pattern;
        const char *text;
        const char *words;
    } cases[] = {
        {"llama-bpe", 0, "I'LL pay 12345!\n\n  x", "I|'LL| pay| |123|45|!\n\n| | x|"},
        {"gpt-4o", 0, "parseHTTPResponse isn't", "parse|HTTPResponse| isn't|"},
        {"kimi-k2", 0, u8"ab\u4F60\u597Dcd", u8"ab|\u4F60\u597D|cd|"},
        {"tekken-num3", 0, "1234567 12", "1|234|567| |12|"},
        {"tiny_aya", 0, "1234567 1234x", "1|234|567|"},
        {"deepseek-llm", 3, "a  b  ", "  |"},
        {"bailingmoe", 0, "it's ?!\n", "it|'s| ?!\n|"},
        {"exaone-moe", 0, "a b c, d", "a b c|,| d|"},
        {"poro-chat", 0, "a-b, (c)", "a-b|c|"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *pattern = wm_find_pre_tokenizer(cases[i].name)->patterns[cases[i].pattern];
        on_case("%s", cases[i].name);
        CHECK_STRING(matches_of(pattern, cases[i].text), cases[i].words);
    }
}

/* The compiler takes a pattern's syntax on trust, and a search remembers only 16 loops. */
static void every_known_pattern_is_within_the_compiler(void)
{
    for (const wm_pre_tokenizer *pre = wm_pre_tokenizers; pre->name; pre++) {
        for (size_t i = 0; i < COUNT_OF(pre->patterns) && pre->patterns[i]; i++) {
            const char *pattern = pre->patterns[i];
            size_t loops = 0;
            on_case("%s", pre->name);
            for (const char *at = pattern; *at; at++) {
                loops += *at == '*' || *at == '+';
                CHECK(*at != '(' || at[1] != '?' || strchr(":i=!", at[2]));
                CHECK(*at != '\\' || strchr("psSdbrn-[]\\", *++at));
            }
            CHECK(loops <= 16 && !strstr(pattern, "*?") && !strstr(pattern, "+?"));
            CHECK(wm_compile_word_pattern(&scratch, pattern));
        }
    }
}

/* ---- Encoders ---- */

/* With the weights of the tiny Llama. */
static wm_status encoder_of(const char *name, wm_text content, const wm_encoder **encoder)
{
    const char *folder = temporary_folder();
    wm_text weights = read_file(MODELS "llama/model.safetensors");
    write_file_in(folder, "model.safetensors", weights.data, weights.size);
    write_file_in(folder, name, content.data, content.size);
    return wm_model_encoder(open_in(wm_local_store(), folder, 0), &scratch, encoder, &last_error);
}

/* The tokenizer.json of a folder in tests/models, with each `old` replaced. */
static wm_status edited(const char *kind, const char *old, const char *new,
                        const wm_encoder **encoder)
{
    wm_text file = read_file(wm_arena_format(&scratch, MODELS "%s/tokenizer.json", kind));
    wm_builder compact = {.arena = &scratch};
    for (size_t i = 0; i < file.size; i++) {
        wm_builder_add(&compact, &file.data[i], !strchr(" \n", file.data[i]));
    }
    CHECK(compact.items && strstr(compact.items, old));
    return encoder_of("tokenizer.json",
                      wm_text_replacing(&scratch, wm_text_of(compact.items), old, new), encoder);
}

static const char *ids_of(const wm_encoder *encoder, const char *text)
{
    wm_token_ids ids = {0};
    wm_builder out = {.arena = &scratch};
    CHECK_OK(wm_encode_text(encoder, wm_text_of(text), &scratch, &ids, &last_error));
    wm_builder_string(&out, "");
    for (size_t i = 0; i < ids.count; i++) {
        wm_builder_format(&out, "%s%" PRId32, i ? " " : "", ids.items[i]);
    }
    return out.items;
}

#define NO_NORMALISER "\"normalizer\":null"
#define NORMALISER(type, rest) "\"normalizer\":{\"type\":\"" type "\"" rest "}"
#define AS_IT_IS "model", "model"

static void each_kind_follows_its_definition(void)
{
    static const struct {
        const char *kind;
        const char *old;
        const char *new;
        const char *text;
        const char *ids;
    } cases[] = {
        {"llama", AS_IT_IS, "", ""},
        {"llama", AS_IT_IS, "the cat</s> sat zon", "16 25 1 31 22"},
        {"llama", "\"lstrip\":false", "\"lstrip\":true", "a  </s> a", "2 1 29"},
        {"llama", "\"rstrip\":false", "\"rstrip\":true", "a </s>  a", "2 13 1 2"},
        {"llama", "\"single_word\":false", "\"single_word\":true", "<s> a<s>", "0 29 11"},
        {"llama", "_space\":false", "_space\":true", "cat<s> cat", "25 0 25"},
        {"llama", NO_NORMALISER, NORMALISER("NFKC", ""), u8"\uFF43at", "24"},
        {"llama", NO_NORMALISER, NORMALISER("NFC", ""), "a" ACUTE "t", "12"},
        {"metaspace", AS_IT_IS, "the zz<s>cat", "19 14 0 0 1 26"},
        {"metaspace", "always", "first", "cat<s>cat", "26 1 25"},
        {"metaspace", "\"fuse_unk\":false", "\"fuse_unk\":true", "zz", "14 0"},
        {"metaspace", "\"m\":", "\"<0x7A>\":", "zy", "14 8 0"},
        {"wordpiece", AS_IT_IS, u8"The C\u00C1Tan, zcat[SEP]", "24 28 17 15 1 1 3"},
        {"wordpiece", "\"lowercase\":true", "\"lowercase\":false", "The cat", "1 28"},
        {"wordpiece", "word\":100", "word\":2", "on cat", "26 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const wm_encoder *encoder;
        on_case("%zu", i);
        CHECK_OK(edited(cases[i].kind, cases[i].old, cases[i].new, &encoder));
        CHECK_STRING(ids_of(encoder, cases[i].text), cases[i].ids);
    }
}

static void unigram_takes_the_best_sum(void)
{
    static const char definition[] =
        "{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"Strip\"}, "
        "{\"type\": \"Replace\", \"pattern\": {\"Regex\": \" {2,}\"}, \"content\": \" \"}]}, "
        "\"pre_tokenizer\": {\"type\": \"Metaspace\"}, \"model\": {\"unk_id\": 0, \"vocab\": ["
        "[\"<unk>\", 0], [\"" MARK
        "\", -1], [\"a\", -2], [\"ab\", -3], [\"bc\", -3], [\"c\", -4]]}}";
    const wm_encoder *encoder;
    CHECK_OK(encoder_of("tokenizer.json", wm_text_of(definition), &encoder));
    CHECK_STRING(ids_of(encoder, " abc   abzzc "), "1 2 4 1 3 0 5");
    CHECK_EQUAL(wm_encoder_first_token(encoder), -1);
}

static void a_gguf_encodes_as_its_source_does(void)
{
    const char *text = "the cat sat on</s>";
    const wm_encoder *source;
    const wm_encoder *converted;
    CHECK_OK(
        encoder_of("tokenizer.model", read_file(MODELS "sentencepiece/tokenizer.model"), &source));
    CHECK_OK(wm_model_encoder(open_in(wm_local_store(), MODELS "gguf/llama.gguf", 0), &scratch,
                              &converted, &last_error));
    CHECK_STRING(ids_of(converted, text), ids_of(source, text));
    CHECK(wm_ends_with(ids_of(source, text), " 2"));
    CHECK_EQUAL(wm_encoder_first_token(source), 1);
    CHECK_EQUAL(wm_encoder_first_token(converted), 1);
}

static const wm_encoder *merged_encoder(const char *base, const char *adapter)
{
    wm_open_options options = {.struct_size = sizeof options, .loras = &adapter, .lora_count = 1};
    wm_model *model;
    const wm_encoder *encoder;
    CHECK_OK(wm_model_open(base, &options, &model, &last_error));
    CHECK_OK(wm_model_encoder(model, &scratch, &encoder, &last_error));
    wm_model_release(model);
    return encoder;
}

static void an_adapters_tokenizer_replaces_that_of_its_base(void)
{
    static const char *const files[] = {MODELS "adapter/adapter_config.json",
                                        MODELS "adapter/adapter_model.safetensors",
                                        MODELS "metaspace/tokenizer.json"};
    const char *adapter = temporary_folder();
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        wm_text file = read_file(files[i]);
        write_file_in(adapter, strrchr(files[i], '/') + 1, file.data, file.size);
    }
    CHECK_STRING(ids_of(merged_encoder(MODELS "llama", MODELS "adapter"), "the cat"), "16 25");
    CHECK_STRING(ids_of(merged_encoder(MODELS "llama", adapter), "the cat"), "19 26");
    CHECK_STRING(ids_of(merged_encoder(MODELS "gguf/llama.gguf", adapter), "the cat"), "19 26");
    CHECK_EQUAL(wm_encoder_first_token(merged_encoder(MODELS "gguf/llama.gguf", MODELS "adapter")),
                1);
}

static void a_legacy_file_has_its_own_tokens(void)
{
    const wm_encoder *encoder;
    CHECK_OK(wm_model_encoder(open_in(wm_local_store(), CORPUS "/ggml/ggjt3", 0), &scratch,
                              &encoder, &last_error));
    CHECK_STRING(ids_of(encoder, "</s><s>"), "2 1");
    CHECK_EQUAL(wm_encoder_first_token(encoder), 1);
}

static void what_cannot_be_followed_is_refused_by_name(void)
{
    const wm_encoder *encoder;
    wm_token_ids ids = {0};
    CHECK_FAILS(edited("llama", NO_NORMALISER, NORMALISER("Lowercase", ""), &encoder),
                WM_ERR_UNSUPPORTED, "Lowercase");
    CHECK_FAILS(edited("metaspace", NO_NORMALISER, NORMALISER("Nmt", ""), &encoder),
                WM_ERR_UNSUPPORTED, "Nmt");
    CHECK_FAILS(edited("metaspace", "ment\":\"" MARK, "ment\":\"_", &encoder), WM_ERR_UNSUPPORTED,
                "another mark");
    CHECK_FAILS(edited("wordpiece", "word\":100", "word\":1001", &encoder), WM_ERR_UNSUPPORTED,
                "max_input_chars_per_word");
    CHECK_FAILS(edited("wordpiece", "\"unk_token\"", "\"other\"", &encoder), WM_ERR_UNSUPPORTED,
                "no unk_token");
    CHECK_FAILS(edited("llama", "</s>", repeated("x", 513, ""), &encoder), WM_ERR_UNSUPPORTED,
                "more than 512 bytes");
    CHECK_FAILS(encoder_of("README.md", wm_text_of("#"), &encoder), WM_ERR_INCOMPLETE,
                "model.safetensors has no tokenizer beside it");
    CHECK_FAILS(wm_model_encoder(open_in(wm_local_store(), CORPUS "/gguf/split", 0), &scratch,
                                 &encoder, &last_error),
                WM_ERR_INCOMPLETE, "has no tokenizer");
    CHECK_OK(edited("llama", AS_IT_IS, &encoder));
    CHECK_FAILS(wm_encode_text(encoder, wm_text_of("a\xC3"), &scratch, &ids, &last_error),
                WM_ERR_FORMAT, "UTF-8");
}

/* Quadratic time would take minutes for each. */
static void long_runs_take_little_time(void)
{
    enum {
        RUN_LENGTH = 150000
    };
    const char *digits = repeated("1", RUN_LENGTH, "");
    const char *spaces = repeated(" ", RUN_LENGTH, "1");
    CHECK_EQUAL(strlen(matches_of(wm_find_pre_tokenizer("tekken-num3")->patterns[0], digits)),
                RUN_LENGTH / 3 * 4);
    CHECK_STRING(matches_of("\\d{1,3}(?=(?:\\d{3})*\\b)", repeated("1", RUN_LENGTH, "x")), "");
    CHECK_STRING(matches_of("\\s+$", spaces), "");
    const char *marks = repeated(ACUTE DOT_BELOW, RUN_LENGTH / 2, "");
    CHECK(wm_starts_with(normalised(WM_NORMALISE_NFC, wm_text_of(""), marks), DOT_BELOW DOT_BELOW));
    static const char *const kinds[] = {"llama", "metaspace", "wordpiece", "unigram"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const wm_encoder *encoder;
        CHECK_OK(edited(kinds[i], AS_IT_IS, &encoder));
        CHECK(*ids_of(encoder, repeated("at", RUN_LENGTH / 2, "")));
    }
}

/* ---- The built-in texts ---- */

/* Calls `take` with each run of eight words, and what lies between them. */
static void each_phrase(wm_text text, wm_name_set *phrases, void (*take)(wm_name_set *, wm_text))
{
    wm_text words = wm_text_replacing(&scratch, text, "\n", " ");
    size_t starts[8];
    size_t count = 0;
    for (size_t at = 0; (at = wm_skip_spaces(words, at)) < words.size;) {
        starts[count++ % 8] = at;
        at += strcspn(words.data + at, " ");
        if (count >= 8) {
            take(phrases, wm_text_between(words, starts[count % 8], at));
        }
    }
}

static void remember(wm_name_set *phrases, wm_text phrase)
{
    CHECK(wm_name_set_add(phrases, &scratch, phrase) != WM_TABLE_ABSENT);
}

static void check_is_new(wm_name_set *phrases, wm_text phrase)
{
    on_case("%.*s", TEXT_ARGS(phrase));
    CHECK(wm_name_set_find(phrases, phrase) == WM_TABLE_ABSENT);
}

static void the_texts_share_no_run_of_eight_words(void)
{
    const wm_text texts[] = {wm_calibration_text(), wm_measurement_text()};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        CHECK(wm_utf8_valid(texts[i].data, texts[i].size));
        CHECK(!memchr(texts[i].data, '\r', texts[i].size));
    }
    wm_name_set phrases = {0};
    each_phrase(texts[0], &phrases, remember);
    CHECK(phrases.count > 20000);
    each_phrase(texts[1], &phrases, check_is_new);
}

void run_tests(void)
{
    RUN(each_normaliser_changes_only_its_own);
    RUN(a_charsmap_replaces_a_short_cluster_whole);
    RUN(patterns_split_as_their_owners_do);
    RUN(every_known_pattern_is_within_the_compiler);
    RUN(each_kind_follows_its_definition);
    RUN(unigram_takes_the_best_sum);
    RUN(a_gguf_encodes_as_its_source_does);
    RUN(an_adapters_tokenizer_replaces_that_of_its_base);
    RUN(a_legacy_file_has_its_own_tokens);
    RUN(what_cannot_be_followed_is_refused_by_name);
    RUN(long_runs_take_little_time);
    RUN(the_texts_share_no_run_of_eight_words);
}
