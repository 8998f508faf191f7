/* Compiles a pattern to a small program, and runs that by backtracking.
 *
 *     pattern   branch|branch...
 *     branch    atoms, each with an optional ? * + {n} or {n,m}
 *     atom      a character, \s \S \d \r \n \p{Name} [set] \b $ (?:..) (?i:..) (?=..) (?!..)
 *     set       [items] [^items] [items&&[^\p{Name}]], where an item may be a range or a set
 *
 * Plain backtracking is quadratic for \s+$ on a run of spaces, and for a lookahead that counts
 * digits. So a search remembers how each loop fared at each position, and never tries one twice. */
#include "tokenizer/word_pattern.h"

typedef struct character_set {
    uint32_t properties; /* a character with any of these is in it, as are the ranges */
    uint32_t excluded;   /* unless it has one of these */
    VECTOR(wm_code_range) ranges;
    bool is_negated;
} character_set;

typedef enum opcode {
    OP_SET,           /* consumes a character of the set */
    OP_CHOICE,        /* goes on, and if that fails jumps */
    OP_JUMP,          /* jumps */
    OP_IF_AHEAD,      /* jumps if the code that follows matches, and otherwise fails */
    OP_UNLESS_AHEAD,  /* jumps unless it does */
    OP_WORD_BOUNDARY, /* \b */
    OP_LINE_END,      /* $ */
    OP_MATCH
} opcode;

typedef struct instruction {
    opcode op;
    size_t target;
    uint16_t loop; /* of the choice that begins a loop: its bit in the outcomes */
    character_set set;
} instruction;

struct wm_word_pattern {
    VECTOR(instruction) code;
};

/* ---- Compiling ---- */

typedef struct compiler {
    wm_arena *arena;
    wm_word_pattern *pattern;
    wm_text source;
    size_t at;
    uint16_t next_loop; /* 0 after the 16th, and then a loop's outcomes are not remembered */
    bool ignores_case;
    bool is_out_of_memory;
} compiler;

static bool take(compiler *self, const char *syntax)
{
    bool is_next = wm_starts_with(self->source.data + self->at, syntax);
    self->at += is_next ? strlen(syntax) : 0;
    return is_next;
}

/* Gives the instruction's address. */
static size_t emit(compiler *self, instruction next)
{
    size_t address = self->pattern->code.count;
    self->is_out_of_memory |= !VECTOR_PUSH(self->arena, &self->pattern->code, next);
    return address;
}

/* Makes the instruction at `address` jump to the next one that is emitted. */
static void land(compiler *self, size_t address)
{
    if (!self->is_out_of_memory) {
        self->pattern->code.items[address].target = self->pattern->code.count;
    }
}

static void add_range(compiler *self, character_set *set, uint32_t first, uint32_t last)
{
    self->is_out_of_memory |= !VECTOR_PUSH(self->arena, &set->ranges, (wm_code_range){first, last});
}

/* After "\p{". A name of one letter stands for all the categories that begin with it. */
static uint32_t read_property(compiler *self)
{
    if (take(self, "Han}")) {
        return WM_UNICODE_HAN;
    }
    const char *name = self->source.data + self->at;
    size_t size = strcspn(name, "}");
    uint32_t properties = 0;
    for (size_t i = 0; WM_UNICODE_CATEGORIES[2 * i]; i++) {
        if (strncmp(&WM_UNICODE_CATEGORIES[2 * i], name, size) == 0) {
            properties |= 1U << i;
        }
    }
    self->at += size + 1;
    return properties;
}

static uint32_t read_character(compiler *self)
{
    if (take(self, "\\r")) {
        return '\r';
    }
    if (take(self, "\\n")) {
        return '\n';
    }
    take(self, "\\");
    return wm_next_character(self->source, &self->at);
}

/* Only the English contractions ignore case. */
static void add_other_cases(compiler *self, character_set *set, uint32_t code)
{
    enum {
        LONG_S = 0x17F
    };
    if (code >= 'a' && code <= 'z') {
        add_range(self, set, code - 'a' + 'A', code - 'a' + 'A');
    }
    if (code == 's') {
        add_range(self, set, LONG_S, LONG_S);
    }
}

static void read_item(compiler *self, character_set *set, bool is_in_brackets)
{
    if (take(self, "[")) {
        set->is_negated |= take(self, "^");
        while (!take(self, "]")) {
            read_item(self, set, true);
        }
    } else if (take(self, "&&[^\\p{")) {
        set->excluded = read_property(self);
        take(self, "]");
    } else if (take(self, "\\p{")) {
        set->properties |= read_property(self);
    } else if (take(self, "\\d")) {
        set->properties |= WM_UNICODE_DIGIT;
    } else if (take(self, "\\s")) {
        set->properties |= WM_UNICODE_SPACE;
    } else if (take(self, "\\S")) {
        *set = (character_set){.properties = WM_UNICODE_SPACE, .is_negated = true};
    } else {
        uint32_t first = read_character(self);
        uint32_t last = is_in_brackets && take(self, "-") ? read_character(self) : first;
        add_range(self, set, first, last);
        if (self->ignores_case) {
            add_other_cases(self, set, first);
        }
    }
}

static void compile_branches(compiler *self);

static void compile_group(compiler *self, bool ignores_case)
{
    bool outside = self->ignores_case;
    self->ignores_case = outside || ignores_case;
    compile_branches(self);
    self->ignores_case = outside;
    take(self, ")");
}

static void compile_lookahead(compiler *self, opcode op)
{
    size_t test = emit(self, (instruction){.op = op});
    compile_group(self, false);
    emit(self, (instruction){.op = OP_MATCH});
    land(self, test);
}

static void compile_atom(compiler *self)
{
    if (take(self, "(?:")) {
        compile_group(self, false);
    } else if (take(self, "(?i:")) {
        compile_group(self, true);
    } else if (take(self, "(?=")) {
        compile_lookahead(self, OP_IF_AHEAD);
    } else if (take(self, "(?!")) {
        compile_lookahead(self, OP_UNLESS_AHEAD);
    } else if (take(self, "\\b")) {
        emit(self, (instruction){.op = OP_WORD_BOUNDARY});
    } else if (take(self, "$")) {
        emit(self, (instruction){.op = OP_LINE_END});
    } else {
        instruction next = {.op = OP_SET};
        read_item(self, &next.set, false);
        emit(self, next);
    }
}

#define UNBOUNDED UINT64_MAX

typedef struct repetition {
    uint64_t least;
    uint64_t most;
} repetition;

static uint64_t read_count(compiler *self)
{
    return (uint64_t)(self->source.data[self->at++] - '0');
}

/* Possessive ?+ and ++ are read as greedy. No known pattern could match by giving anything back. */
static repetition read_repetition(compiler *self)
{
    if (take(self, "?+") || take(self, "?")) {
        return (repetition){0, 1};
    }
    if (take(self, "++") || take(self, "+")) {
        return (repetition){1, UNBOUNDED};
    }
    if (take(self, "*")) {
        return (repetition){0, UNBOUNDED};
    }
    if (!take(self, "{")) {
        return (repetition){1, 1};
    }
    uint64_t least = read_count(self);
    uint64_t most = take(self, ",") ? read_count(self) : least;
    take(self, "}");
    return (repetition){least, most};
}

/* Emits the atom at `source` once for each time that it may occur, or in a loop. */
static void compile_copies(compiler *self, size_t source, repetition times)
{
    for (uint64_t i = 0; i < times.least; i++) {
        self->at = source;
        compile_atom(self);
    }
    if (times.most == times.least) {
        return;
    }
    instruction choice = {.op = OP_CHOICE};
    if (times.most == UNBOUNDED) {
        choice.loop = self->next_loop;
        self->next_loop = (uint16_t)(self->next_loop << 1);
    }
    size_t start = emit(self, choice);
    self->at = source;
    compile_atom(self);
    if (times.most == UNBOUNDED) {
        emit(self, (instruction){.op = OP_JUMP, .target = start});
    } else {
        compile_copies(self, source, (repetition){0, times.most - times.least - 1});
    }
    land(self, start);
}

/* The repetition follows its atom, so the atom is first compiled only to find its end. */
static void compile_repeated_atom(compiler *self)
{
    size_t source = self->at;
    size_t address = self->pattern->code.count;
    uint16_t next_loop = self->next_loop;
    compile_atom(self);
    repetition times = read_repetition(self);
    size_t end = self->at;
    self->pattern->code.count = address;
    self->next_loop = next_loop;
    compile_copies(self, source, times);
    self->at = end;
}

/* The last branch has no other to fall back on, so its choice becomes a jump into it. */
static void compile_branches(compiler *self)
{
    size_t choice = emit(self, (instruction){.op = OP_CHOICE});
    while (self->at < self->source.size && !strchr("|)", self->source.data[self->at])) {
        compile_repeated_atom(self);
    }
    if (take(self, "|")) {
        size_t leave = emit(self, (instruction){.op = OP_JUMP});
        land(self, choice);
        compile_branches(self);
        land(self, leave);
    } else if (!self->is_out_of_memory) {
        self->pattern->code.items[choice] = (instruction){.op = OP_JUMP, .target = choice + 1};
    }
}

const wm_word_pattern *wm_compile_word_pattern(wm_arena *arena, const char *source)
{
    compiler self = {.arena = arena,
                     .pattern = ARENA_NEW(arena, wm_word_pattern),
                     .source = wm_text_of(source),
                     .next_loop = 1};
    if (!self.pattern) {
        return NULL;
    }
    compile_branches(&self);
    emit(&self, (instruction){.op = OP_MATCH});
    return self.is_out_of_memory ? NULL : self.pattern;
}

/* ---- Searching ---- */

#define NO_MATCH SIZE_MAX

/* The loops from which, at one position, a match is known to be out of reach or in reach. */
struct wm_loop_outcomes {
    uint16_t failed;
    uint16_t matched; /* only within a lookahead, where the match's end does not matter */
};

/* A choice on the path that is being tried. */
struct wm_backtrack_point {
    size_t at;
    uint32_t address;
    bool has_jumped;
};

typedef struct state {
    size_t address;
    size_t at;
} state;

static bool consume(const character_set *set, wm_text text, size_t *at)
{
    if (*at == text.size) {
        return false;
    }
    uint32_t code = wm_next_character(text, at);
    uint32_t properties = set->properties ? wm_unicode_properties(code) : 0;
    bool is_listed =
        properties & set->properties || wm_in_ranges(code, set->ranges.items, set->ranges.count);
    return (is_listed && !(properties & set->excluded)) != set->is_negated;
}

/* Oniguruma leaves out the joiners, and takes in Latin-1's superscripts and fractions. */
static bool is_in_word(uint32_t code)
{
    static const wm_code_range numbers[] = {{0xB2, 0xB3}, {0xB9, 0xB9}, {0xBC, 0xBE}};
    return (wm_is_word_character(code) && !(wm_unicode_properties(code) & WM_UNICODE_FORMAT)) ||
           wm_in_ranges(code, numbers, COUNT_OF(numbers));
}

static bool is_word_boundary(wm_text text, size_t at)
{
    bool before = at && is_in_word(wm_previous_character(text, &(size_t){at}));
    bool after = at < text.size && is_in_word(wm_next_character(text, &(size_t){at}));
    return before != after;
}

static bool enter_choice(wm_word_search *self, state here)
{
    if (self->outcomes.items[here.at].failed & self->pattern->code.items[here.address].loop) {
        return false;
    }
    struct wm_backtrack_point choice = {here.at, (uint32_t)here.address, false};
    self->is_out_of_memory |= !VECTOR_PUSH(self->arena, &self->choices, choice);
    return true;
}

/* Goes to the other way of the latest choice that has one left. Choices below `base` are the
 * caller's. */
static bool backtrack(wm_word_search *self, size_t base, state *next)
{
    for (; self->choices.count > base; self->choices.count--) {
        struct wm_backtrack_point *choice = &self->choices.items[self->choices.count - 1];
        const instruction *made = &self->pattern->code.items[choice->address];
        if (!choice->has_jumped) {
            choice->has_jumped = true;
            *next = (state){made->target, choice->at};
            return true;
        }
        self->outcomes.items[choice->at].failed |= made->loop;
    }
    return false;
}

static size_t run(wm_word_search *self, state here);

static bool matches_ahead(wm_word_search *self, state start)
{
    size_t base = self->choices.count;
    bool matches = run(self, start) != NO_MATCH;
    for (; self->choices.count > base; self->choices.count--) {
        const struct wm_backtrack_point *choice = &self->choices.items[self->choices.count - 1];
        self->outcomes.items[choice->at].matched |= self->pattern->code.items[choice->address].loop;
    }
    return matches;
}

/* Runs one instruction. False if it fails. */
static bool advance(wm_word_search *self, state *here)
{
    const instruction *current = &self->pattern->code.items[here->address];
    state before = *here;
    here->address++;
    switch (current->op) {
    case OP_SET:
        return consume(&current->set, self->text, &here->at);
    case OP_CHOICE:
        return enter_choice(self, before);
    case OP_IF_AHEAD:
    case OP_UNLESS_AHEAD: {
        bool matches = matches_ahead(self, *here);
        here->address = current->target;
        return matches == (current->op == OP_IF_AHEAD);
    }
    case OP_WORD_BOUNDARY:
        return is_word_boundary(self->text, here->at);
    case OP_LINE_END:
        return here->at == self->text.size || self->text.data[here->at] == '\n';
    default:
        here->address = current->target;
        return true;
    }
}

/* Gives the end of the match, and leaves the choices that led to it. */
static size_t run(wm_word_search *self, state here)
{
    size_t base = self->choices.count;
    while (!self->is_out_of_memory) {
        const instruction *next = &self->pattern->code.items[here.address];
        if (next->op == OP_MATCH || self->outcomes.items[here.at].matched & next->loop) {
            return here.at;
        }
        if (!advance(self, &here) && !backtrack(self, base, &here)) {
            break;
        }
    }
    return NO_MATCH;
}

bool wm_start_word_search(wm_word_search *self, wm_text text)
{
    self->text = text;
    if (!VECTOR_RESERVE(self->arena, &self->outcomes, text.size + 1)) {
        return false;
    }
    memset(self->outcomes.items, 0, (text.size + 1) * sizeof *self->outcomes.items);
    return true;
}

bool wm_find_word(wm_word_search *self, size_t from, size_t *start, size_t *end)
{
    for (*start = from; *start < self->text.size; wm_next_character(self->text, start)) {
        self->choices.count = 0;
        *end = run(self, (state){0, *start});
        if (*end != NO_MATCH) {
            return true;
        }
    }
    *end = *start;
    return !self->is_out_of_memory;
}
