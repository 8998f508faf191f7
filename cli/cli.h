/* What the commands share. The command line is a client of the public header alone. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <inttypes.h>
#include <stdio.h>

#include "weightmap.h"

#if defined(__MINGW32__) && !defined(__clang__)
#define CLI_PRINTF(string, first) __attribute__((format(gnu_printf, string, first)))
#elif defined(__GNUC__)
#define CLI_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define CLI_PRINTF(string, first)
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum {
    EXIT_DONE = 0,
    EXIT_FINDING = 1,
    EXIT_USAGE = 2,
    EXIT_INPUT = 3,
    EXIT_IO = 4
};

typedef struct option {
    const char *name;  /* without dashes */
    const char *value; /* what the help calls its value; NULL for a flag */
    const char *help;
    char letter;
} option;

typedef struct string_list {
    const char **items;
    size_t count;
} string_list;

typedef struct arguments {
    const struct command *command;
    string_list operands;
    string_list names; /* of the options given, in order */
    string_list values;
} arguments;

typedef struct command {
    const char *name;
    const char *operands;
    const char *summary;
    const char *examples;
    size_t min_operands;
    size_t max_operands;
    bool opens_no_model;
    const option *options; /* ends with an empty one */
    void (*run)(const arguments *args);
} command;

extern const command info_command;
extern const command ls_command;
extern const command layers_command;
extern const command meta_command;
extern const command get_command;
extern const command convert_command;
extern const command release_command;
extern const command merge_command;
extern const command refs_command;
extern const command plan_command;
extern const command split_command;
extern const command verify_command;
extern const command stats_command;
extern const command hash_command;
extern const command diff_command;
extern const command eval_command;
extern const command report_command;
extern const command families_command;
extern const command manual_command;
extern const command completions_command;
extern const command *const commands[]; /* ends with NULL */

/* ---- exit.c. A command that fails exits immediately. ---- */

_Noreturn void die(int status, const char *format, ...) CLI_PRINTF(2, 3);
/* Both end with EXIT_DONE, or with EXIT_FINDING once one has been noted. */
_Noreturn void finish(void);
_Noreturn void finish_at_once(void);
void note_finding(void);
/* Prints a note or a warning on standard error. Any thread may call it. */
void print_diagnostic(wm_level level, const char *format, ...) CLI_PRINTF(2, 3);
/* Ends the process if a library call failed. */
void require(wm_status status, const wm_error *error);
/* Zeroed memory that lasts until the process ends. */
void *allocate(size_t count, size_t size);
char *format_string(const char *format, ...) CLI_PRINTF(1, 2);

/* ---- diagnostics.c ---- */

/* A warning from the command line itself. The message is not copied. */
void warn(const char *code, const char *message);
void keep_model_diagnostics(const wm_model *model);
/* These print the diagnostics, and also keep them for the JSON output. */
void show_model_diagnostics(const wm_model *model);
void show_report_diagnostics(const wm_report *report);
/* The members "diagnostics" and "warnings", with all that has been kept. */
void json_diagnostics(void);
/* After enable_json_refusals(), json_refusal() prints an error that has a code as JSON. */
void enable_json_refusals(void);
void json_refusal(const wm_error *error);

/* ---- arguments.c ---- */

extern const option common_options[];
arguments parse_arguments(int argc, char **argv);
/* ---- options.c ---- */

/* Tables of these end with an empty one. */
typedef struct flag_option {
    const char *name;
    uint32_t flag;
} flag_option;

bool has_option(const arguments *args, const char *name);
/* The last value given, or NULL. Any other is ignored, with a warning. */
const char *option_value(const arguments *args, const char *name);
string_list option_values(const arguments *args, const char *name);
/* From 1 to `max`, or 0 if the option was not given. */
uint64_t option_number(const arguments *args, const char *name, uint64_t max);
/* The same, from `min`, and with the suffixes k for 1,024 and M for 1,024 k. */
uint64_t option_tokens(const arguments *args, const char *name, uint64_t min, uint64_t max);
/* Expands a leading ~ to the home folder. */
const char *expand_home(const char *path);
/* As option_value(), with ~ expanded. */
const char *option_path(const arguments *args, const char *name);
/* The contents of a file that an option names. */
const char *read_text(const char *path);
/* These three give 0 for an option that was not given. */
wm_dtype option_dtype(const arguments *args, const char *name);
uint64_t option_size(const arguments *args, const char *name);
double option_real(const arguments *args, const char *name);
uint32_t option_flags(const arguments *args, const flag_option *flags);
const wm_pair *option_pairs(const arguments *args, const char *name, size_t *count);
wm_destination option_destination(const arguments *args, const char *name, bool needed);
/* Gives the part before the first '=', and sets *value to the part after it. */
const char *split_pair(const char *text, const char *option_name, const char **value);
/* "512", "8MiB", "1.5GB". */
uint64_t parse_size(const char *text, const char *option_name);

/* ---- help.c ---- */

#define ABOUT_SRC                                                                                  \
    "SRC is a file, a folder, an index or any member of a shard set: local, http(s)://, hf:// or " \
    "s3://.\n"
#define ABOUT_STATUS "0 done, 1 a finding, 2 usage, 3 bad or unsupported input, 4 I/O or network.\n"

void print_overview(void);
const char *format_option(const option *which); /* "-o, --output OUT" */
void print_help(const command *which);

/* ---- suggest.c ---- */

typedef struct suggestion {
    const char *typed;
    const char *best;
    size_t distance;
} suggestion;

void consider_name(suggestion *self, const char *name);
/* " Did you mean ...?", or nothing. */
const char *format_suggestion(const suggestion *self, const char *prefix);

/* ---- model.c ---- */

/* The common options, for opening the model at one of the operands. */
wm_open_options open_options(const arguments *args, const char *location);
/* Opens it with those, and shows its diagnostics. */
wm_model *open_model(const arguments *args, const char *location);
/* A member whose value is the list of strings that `item` gives. */
void json_model_strings(const char *key, const wm_model *model,
                        const char *(*item)(const wm_model *, size_t));
/* The members that describe a tensor, without the braces. */
void json_tensor_members(const wm_tensor *tensor);
const char *format_shape(const wm_tensor *tensor);
const char *format_tie(const wm_tensor *tensor);
const wm_value *item_of(const wm_value *value, size_t index);
/* The position after the last layer in the stack of the one at `first`. */
size_t stack_end(const wm_layers *layers, size_t first);

/* ---- result.c ---- */

uint64_t number_in(const wm_value *object, const char *key);
const char *text_in(const wm_value *object, const char *key);
double real_in(const wm_value *object, const char *key);
bool flag_in(const wm_value *object, const char *key);
size_t count_in(const wm_value *object, const char *key);
bool is_null_in(const wm_value *object, const char *key);
/* A number for a table, or "-" for null. */
const char *format_number_in(const wm_value *object, const char *key);
/* Returns a boolean of the report. If it is false, the exit status becomes EXIT_FINDING. */
bool finding_unless(const wm_report *report, const char *key);
/* A line for each file that a job has replaced or removed, or would. */
void print_replaced_and_removed(const wm_value *result);
/* Shows the report's diagnostics. With --json it prints the report too, and returns true. */
bool report_as_json(const arguments *args, const wm_report *report);

/* ---- convert.c ---- */

const wm_size_limit *option_size_limits(const arguments *args, size_t *count);
uint64_t option_calibration_memory(const arguments *args);
const char *option_output(const arguments *args);
wm_convert_options convert_options(const arguments *args);
void convert_and_report(const arguments *args, const wm_model *model, const char *output,
                        wm_convert_options options);
void print_files(const wm_value *result);

/* ---- types.c ---- */

/* Prints the bits per weight of each output, and with `shows_all` each tensor's type. */
void print_types(const wm_value *outputs, bool shows_all);

/* ---- eval.c ---- */

void print_scores(const wm_value *result);

/* ---- progress.c ---- */

typedef struct progress {
    bool visible;
    double started;
    double drawn;
    uint64_t done; /* a decrease means that another pass has begun */
    char label[32];
} progress;

/* From here on, Ctrl-C cancels through show_progress(), which is a wm_progress_fn. */
progress start_progress(void);
bool show_progress(void *context, uint64_t done, uint64_t total);
/* Labels the bar from now on. */
void show_stage(void *context, const char *label, const char *forecast);
/* Clears the bar, and ends the process if the call that it showed failed. */
void end_progress(const progress *self, wm_status status, const wm_error *error);

/* ---- check.c ---- */

/* Starts the bar. The operands after the first `models` are globs. */
wm_scan_options scan_options(const arguments *args, size_t models, progress *bar);

/* ---- slice.c ---- */

wm_slice *parse_slices(const char *text, size_t *count);

/* ---- platform.c ---- */

/* Gives the arguments in UTF-8, and makes standard output binary. */
char **platform_start(int *argc, char **argv);
/* NULL if there is none. */
const char *home_folder(void);
/* As fopen(), for a path in UTF-8. */
FILE *open_to_read(const char *path);
uint64_t milliseconds_now(void);
/* 0 if the stream is not a terminal. */
size_t terminal_columns(FILE *stream);
/* An escape sequence if the stream is a terminal that wants colour, and otherwise "". */
const char *style(FILE *stream, const char *sequence);
#define BOLD "\033[1m"
#define RED "\033[1;31m"
#define GREEN "\033[1;32m"
#define YELLOW "\033[1;33m"
#define PLAIN "\033[0m"
/* A progress callback that cancels after Ctrl-C. Call catch_interrupt() first. */
void catch_interrupt(void);
bool not_interrupted(void *context, uint64_t done, uint64_t total);
/* Restores the default signal handlers, and re-raises a signal that was caught. */
void exit_if_interrupted(void);

#endif
