/* Evaluates formulas while parsing them, by precedence climbing. */
#include "family/formula.h"

#include <math.h>
#include <stdio.h>

#include "family/names.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$@"

enum {
    MAX_LAYERS = 4096,
    LONGEST_NAME = 128
};

typedef struct parser {
    wm_scope *scope;
    const char *at;
    bool is_skipping; /* over a branch that is not taken, in which nothing is an error */
} parser;

typedef struct operand {
    wm_value value;
    wm_text origin; /* its text in the formula, for messages */
} operand;

static wm_status read_conditional(parser *self, operand *result);

wm_status wm_fail_setting(const wm_scope *scope, wm_text name)
{
    /* Prefer an earlier error, since a derived setting has no name that a user would know. */
    if (scope->config->problem) {
        return FAIL(scope->error, WM_ERR_FORMAT, "%s", scope->config->problem->message);
    }
    size_t mark = wm_text_starts(name, "$") || wm_text_starts(name, "@");
    return FAIL(scope->error, WM_ERR_FORMAT, "%s gives no usable %.*s. Correct it.",
                scope->config->file, (int)(name.size - mark), name.data + mark);
}

static bool take(parser *self, const char *symbol)
{
    self->at += strspn(self->at, " ");
    bool found = wm_starts_with(self->at, symbol);
    self->at += found ? strlen(symbol) : 0;
    return found;
}

static wm_status expect(parser *self, const char *symbol)
{
    if (take(self, symbol)) {
        return WM_STATUS_OK;
    }
    return FAIL(self->scope->error, WM_ERR_ARGUMENT, "the family table lacks '%s' before '%s'",
                symbol, self->at);
}

static bool is_true(const wm_value *value)
{
    return value->count || wm_value_bool(value) || wm_value_float(value) != 0;
}

static bool is_number(const wm_value *value)
{
    return value->type >= WM_VALUE_BOOL && value->type <= WM_VALUE_FLOAT;
}

static double number_in(const wm_value *value)
{
    return value->type == WM_VALUE_BOOL ? (double)value->as.integer : wm_value_float(value);
}

bool wm_values_equal(const wm_value *a, const wm_value *b)
{
    if (is_number(a) && is_number(b)) {
        return number_in(a) == number_in(b);
    }
    if (a->type != b->type || a->count != b->count) {
        return false;
    }
    if (a->type == WM_VALUE_STRING) {
        return memcmp(a->as.string, b->as.string, a->count) == 0;
    }
    for (size_t i = 0; i < a->count; i++) {
        const wm_value *left = wm_value_item(a, i, NULL);
        const wm_value *right = wm_value_item(b, i, NULL);
        if (!left || !right || !wm_values_equal(left, right)) {
            return false;
        }
    }
    return true;
}

static wm_status need_number(const parser *self, const operand *given, double *number)
{
    *number = number_in(&given->value);
    if (self->is_skipping || (is_number(&given->value) && isfinite(*number))) {
        return WM_STATUS_OK;
    }
    return wm_fail_setting(self->scope, given->origin);
}

static wm_value whole_if_exact(double number)
{
    return fabs(number) < 0x1p53 ? wm_int_value((int64_t)number) : wm_float_value(number);
}

/* ---- Functions ---- */

static wm_status over_layers(parser *self, wm_text function, wm_value *result)
{
    uint64_t layers = 0;
    if (!self->is_skipping) {
        TRY(wm_count_layers(self->scope, NULL, &layers));
    }
    uint64_t count = 0;
    uint64_t first = layers;
    for (uint64_t layer = layers; layer-- > 0;) {
        wm_scope scope = {self->scope->config, layer, self->scope->error, false};
        operand item;
        TRY(read_conditional(&(parser){&scope, self->at, false}, &item));
        if (is_true(&item.value)) {
            count++;
            first = layer;
        }
    }
    parser rest = {self->scope, self->at, true};
    TRY(read_conditional(&rest, &(operand){0}));
    self->at = rest.at;
    if (wm_text_is(function, "any") || wm_text_is(function, "all")) {
        *result = wm_bool_value(wm_text_is(function, "any") ? count > 0 : count == layers);
    } else {
        *result = wm_uint_value(wm_text_is(function, "count") ? count : first);
    }
    return WM_STATUS_OK;
}

static wm_status search_list(parser *self, const wm_value *list, wm_value *result)
{
    operand wanted;
    TRY(expect(self, ","));
    TRY(read_conditional(self, &wanted));
    *result = wm_bool_value(false);
    for (size_t i = 0; list->type == WM_VALUE_ARRAY && i < list->count; i++) {
        const wm_value *item = wm_value_item(list, i, NULL);
        result->as.integer |= item && wm_values_equal(item, &wanted.value);
    }
    return WM_STATUS_OK;
}

static wm_value describe_tensor(const parser *self, wm_text function, const wm_value *name)
{
    const wm_tensor *tensor = NULL;
    if (name->type == WM_VALUE_STRING) {
        char pattern[LONGEST_NAME];
        snprintf(pattern, sizeof pattern, "%.*s", (int)name->count, name->as.string);
        if (strchr(pattern, '#') && !self->is_skipping) {
            self->scope->saw_layer = true;
        }
        wm_short_name expanded = wm_expand_name(pattern, self->scope->layer, 0, false);
        tensor = wm_catalog_find(self->scope->config->catalog, wm_text_of(expanded.text));
    }
    if (wm_text_is(function, "has")) {
        return wm_bool_value(tensor != NULL);
    }
    return tensor && tensor->rank ? wm_int_value(tensor->shape[0]) : (wm_value){0};
}

static wm_status call(parser *self, wm_text function, wm_value *result)
{
    if (wm_text_is(function, "any") || wm_text_is(function, "all") ||
        wm_text_is(function, "count") || wm_text_is(function, "first")) {
        return over_layers(self, function, result);
    }
    operand argument;
    double number;
    TRY(read_conditional(self, &argument));
    if (wm_text_is(function, "contains")) {
        return search_list(self, &argument.value, result);
    }
    if (wm_text_is(function, "has") || wm_text_is(function, "rows")) {
        *result = describe_tensor(self, function, &argument.value);
    } else if (wm_text_is(function, "length")) {
        *result = wm_uint_value(argument.value.count);
    } else if (wm_text_is(function, "round")) {
        TRY(need_number(self, &argument, &number));
        *result = whole_if_exact(round(number));
    } else if (wm_text_is(function, "sqrt") || wm_text_is(function, "log")) {
        TRY(need_number(self, &argument, &number));
        *result = wm_float_value(wm_text_is(function, "log") ? log(number) : sqrt(number));
    } else {
        return expect(self, "a known function");
    }
    return WM_STATUS_OK;
}

/* ---- Values ---- */

static wm_value look_up(const parser *self, wm_text name)
{
    const wm_config *config = self->scope->config;
    if (wm_text_is(name, "true") || wm_text_is(name, "false")) {
        return wm_bool_value(wm_text_is(name, "true"));
    }
    if (wm_text_is(name, "layer")) {
        self->scope->saw_layer = self->scope->saw_layer || !self->is_skipping;
        return wm_uint_value(self->scope->layer);
    }
    char key[LONGEST_NAME];
    snprintf(key, sizeof key, "%.*s", (int)name.size, name.data);
    const wm_value *found =
        *key == '@' ? wm_config_key(config, key + 1) : wm_config_get(config, key);
    return found ? *found : (wm_value){0};
}

static wm_value read_number(parser *self)
{
    uint64_t whole = 0;
    uint64_t fraction = 0;
    wm_parse_digits(&self->at, &whole);
    if (*self->at != '.') {
        return wm_uint_value(whole);
    }
    const char *digits = ++self->at;
    wm_parse_digits(&self->at, &fraction);
    double scale = pow(10, (double)(self->at - digits));
    return wm_float_value(((double)whole * scale + (double)fraction) / scale);
}

static wm_status read_list(parser *self, wm_value *list)
{
    VECTOR(wm_value) items = {0};
    do {
        operand item;
        TRY(read_conditional(self, &item));
        TRY_ALLOC(VECTOR_PUSH(self->scope->config->arena, &items, item.value), self->scope->error);
    } while (take(self, ","));
    *list = wm_array_value(items.items, items.count);
    return expect(self, "]");
}

static wm_status read_primary(parser *self, wm_value *value)
{
    if (take(self, "[")) {
        return read_list(self, value);
    }
    if (wm_is_digit(*self->at)) {
        *value = read_number(self);
        return WM_STATUS_OK;
    }
    if (take(self, "'")) {
        /* The string is not NUL-terminated, so whatever keeps it makes a copy. */
        *value = wm_string_value((wm_text){self->at, strcspn(self->at, "'")});
        self->at += value->count;
        return expect(self, "'");
    }
    if (take(self, "(")) {
        operand inner;
        TRY(read_conditional(self, &inner));
        *value = inner.value;
        return expect(self, ")");
    }
    wm_text name = {self->at, strspn(self->at, NAME_LETTERS)};
    if (!name.size) {
        return expect(self, "a value");
    }
    self->at += name.size;
    if (*self->at != '(') {
        *value = look_up(self, name);
        return WM_STATUS_OK;
    }
    self->at++;
    TRY(call(self, name, value));
    return expect(self, ")");
}

static wm_status read_subscript(parser *self, operand *list)
{
    operand index;
    TRY(read_conditional(self, &index));
    TRY(expect(self, "]"));
    wm_value *value = &list->value;
    uint64_t position = wm_value_uint(&index.value);
    if (self->is_skipping || value->type < WM_VALUE_STRING) {
        return WM_STATUS_OK;
    }
    if (position >= value->count || value->type == WM_VALUE_OBJECT) {
        return wm_fail_setting(self->scope, list->origin);
    }
    if (value->type == WM_VALUE_STRING) {
        *value = wm_string_value((wm_text){value->as.string + position, 1});
        return WM_STATUS_OK;
    }
    const wm_value *items;
    TRY(wm_value_items(value, &items, self->scope->error));
    *value = items[position];
    return WM_STATUS_OK;
}

static wm_status read_unary(parser *self, operand *result)
{
    if (take(self, "!")) {
        TRY(read_unary(self, result));
        result->value = wm_bool_value(!is_true(&result->value));
        return WM_STATUS_OK;
    }
    *result = (operand){.origin = {self->at, 0}};
    TRY(read_primary(self, &result->value));
    result->origin.size = (size_t)(self->at - result->origin.data);
    if (*self->at != '[') {
        return WM_STATUS_OK;
    }
    self->at++;
    return read_subscript(self, result);
}

/* ---- Operators ---- */

typedef struct binary_operator {
    const char *symbol;
    int precedence;
} binary_operator;

/* Where one symbol begins another, the longer comes first. */
static const binary_operator operators[] = {{"||", 1}, {"&&", 2}, {"==", 3}, {"!=", 3}, {"<=", 4},
                                            {">=", 4}, {"<", 4},  {">", 4},  {"??", 5}, {"+", 6},
                                            {"-", 6},  {"*", 7},  {"/", 7},  {"%", 7}};

static wm_status calculate(const parser *self, const char *symbol, operand *left,
                           const operand *right)
{
    double a;
    double b;
    TRY(need_number(self, left, &a));
    TRY(need_number(self, right, &b));
    if (*symbol == '<' || *symbol == '>') {
        left->value = wm_bool_value((symbol[1] && a == b) || (*symbol == '<' ? a < b : a > b));
        return WM_STATUS_OK;
    }
    if (strchr("/%", *symbol) && b == 0) {
        return self->is_skipping ? WM_STATUS_OK : wm_fail_setting(self->scope, right->origin);
    }
    double result = *symbol == '+'   ? a + b
                    : *symbol == '-' ? a - b
                    : *symbol == '*' ? a * b
                    : *symbol == '/' ? a / b
                                     : fmod(a, b);
    bool is_real = left->value.type == WM_VALUE_FLOAT || right->value.type == WM_VALUE_FLOAT;
    left->value = is_real ? wm_float_value(result) : whole_if_exact(result);
    return WM_STATUS_OK;
}

/* Whether ||, && or ?? short-circuits on its left side. */
static bool short_circuits(const char *symbol, const wm_value *left)
{
    return (*symbol == '|' && is_true(left)) || (*symbol == '&' && !is_true(left)) ||
           (*symbol == '?' && left->type);
}

/* NULL if no operator of at least that precedence comes next. */
static const binary_operator *take_operator(parser *self, int least)
{
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].precedence >= least && take(self, operators[i].symbol)) {
            return &operators[i];
        }
    }
    return NULL;
}

static wm_status read_binary(parser *self, int least, operand *left)
{
    TRY(read_unary(self, left));
    for (const binary_operator *next; (next = take_operator(self, least));) {
        const char *symbol = next->symbol;
        bool was_skipping = self->is_skipping;
        bool is_short_circuited = short_circuits(symbol, &left->value);
        operand right;
        self->is_skipping = was_skipping || is_short_circuited;
        TRY(read_binary(self, next->precedence + 1, &right));
        self->is_skipping = was_skipping;
        if (strchr("=!", *symbol)) {
            left->value =
                wm_bool_value(wm_values_equal(&left->value, &right.value) == (*symbol == '='));
        } else if (!strchr("|&?", *symbol)) {
            TRY(calculate(self, symbol, left, &right));
        } else if (!is_short_circuited) {
            *left = right;
        }
    }
    return WM_STATUS_OK;
}

static wm_status read_conditional(parser *self, operand *result)
{
    TRY(read_binary(self, 0, result));
    if (!take(self, "?")) {
        return WM_STATUS_OK;
    }
    bool was_skipping = self->is_skipping;
    bool holds = is_true(&result->value);
    operand other;
    self->is_skipping = was_skipping || !holds;
    TRY(read_conditional(self, holds ? result : &other));
    TRY(expect(self, ":"));
    self->is_skipping = was_skipping || holds;
    TRY(read_conditional(self, holds ? &other : result));
    self->is_skipping = was_skipping;
    return WM_STATUS_OK;
}

/* ---- Results ---- */

wm_status wm_evaluate_next(wm_scope *scope, const char **cursor, wm_value *value)
{
    parser self = {scope, *cursor, false};
    operand result;
    TRY(read_conditional(&self, &result));
    *cursor = self.at;
    *value = result.value;
    if (value->type == WM_VALUE_STRING && value->as.string[value->count]) {
        value->as.string = wm_arena_copy(scope->config->arena, value->as.string, value->count);
        TRY_ALLOC(value->as.string, scope->error);
    }
    return WM_STATUS_OK;
}

wm_status wm_evaluate(wm_scope *scope, const char *formula, wm_value *value)
{
    TRY(wm_evaluate_next(scope, &formula, value));
    if (*formula) {
        return expect(&(parser){scope, formula, false}, "an operator");
    }
    return WM_STATUS_OK;
}

wm_status wm_holds(wm_scope *scope, const char *formula, bool *holds)
{
    wm_value value = wm_bool_value(true);
    if (formula) {
        TRY(wm_evaluate(scope, formula, &value));
    }
    *holds = is_true(&value);
    return WM_STATUS_OK;
}

wm_status wm_evaluate_real(wm_scope *scope, const char *formula, double *real)
{
    operand result = {.origin = wm_text_of(formula)};
    TRY(wm_evaluate(scope, formula, &result.value));
    return need_number(&(parser){scope, "", false}, &result, real);
}

static bool is_count(const wm_value *value, int64_t least)
{
    return value->type == WM_VALUE_INT && value->as.integer >= least &&
           value->as.integer <= INT32_MAX;
}

wm_status wm_evaluate_count(wm_scope *scope, const char *formula, int64_t *count)
{
    wm_value value;
    TRY(wm_evaluate(scope, formula, &value));
    *count = wm_value_int(&value);
    return is_count(&value, 0) ? WM_STATUS_OK : wm_fail_setting(scope, wm_text_of(formula));
}

wm_status wm_evaluate_shape(wm_scope *scope, const char *formulas, int64_t *shape, size_t *rank)
{
    for (*rank = 0; *formulas && *rank < WM_RANK_MAX; formulas += strspn(formulas, ", ")) {
        const char *start = formulas;
        wm_value value;
        TRY(wm_evaluate_next(scope, &formulas, &value));
        if (!is_count(&value, 1)) {
            return wm_fail_setting(scope, (wm_text){start, (size_t)(formulas - start)});
        }
        shape[(*rank)++] = value.as.integer;
    }
    return WM_STATUS_OK;
}

wm_status wm_count_layers(wm_scope *scope, const char *formula, uint64_t *count)
{
    int64_t layers;
    if (!formula) {
        formula = "num_hidden_layers";
    }
    TRY(wm_evaluate_count(scope, formula, &layers));
    *count = (uint64_t)layers;
    if (layers > MAX_LAYERS) {
        return FAIL(scope->error, WM_ERR_FORMAT,
                    "%s gives %" PRId64 " layers, and weightmap's limit for a model family is %d. "
                    "Correct it, or pass --container-only.",
                    scope->config->file, layers, MAX_LAYERS);
    }
    return WM_STATUS_OK;
}
