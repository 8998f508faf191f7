/* Options come before or after the operands, and a value follows a space or an equals sign. */
#include <string.h>

#include "cli.h"
#include "print.h"

const option common_options[] = {
    {"json", NULL, "print one JSON object", 0},
    {"single", NULL, "open only the file named, not its set", 0},
    {"partial", NULL, "use what is there of an incomplete model", 0},
    {"strict", NULL, "make a departure from the format an error", 0},
    {"allow", "CODE", "override the refusal that has this code; can be repeated", 0},
    {"dequantize", NULL, "show GPTQ, FP8, MLX and other quantised layers as plain weights", 0},
    {"standard", NULL, "show a known family with the names and forms of its GGUF", 0},
    {"lora", "ADAPTER", "merge this LoRA adapter into the model; can be repeated", 0},
    {"lora-scale", "X", "scale the adapter before this option (default: 1)", 0},
    {"root", "KEY", "use only the tensors under KEY, and drop that prefix", 0},
    {"no-mmap", NULL, "never map a file into memory", 0},
    {"direct", NULL, "read past the page cache", 0},
    {"threads", "N", "threads to use (default: one for each core)", 0},
    {"revision", "R", "the branch, tag or commit of a model on the Hub", 0},
    {"anonymous", NULL, "send no credentials to the Hub or to S3", 0},
    {"timeout", "SECONDS", "give up on a silent server after so long (default: 30)", 0},
    {"attempts", "N", "try a failing request so many times (default: 6)", 0},
    {"limit", "NAME=N", "change a limit on the input; an error gives its name", 0},
    {"help", NULL, "show this help", 'h'},
    {0},
};

static const option *find_in(const option *options, const char *word, size_t length)
{
    for (const option *each = options; each && each->name; each++) {
        bool by_name = word[1] == '-' && strlen(each->name) == length - 2 &&
                       memcmp(each->name, word + 2, length - 2) == 0;
        if (by_name || (length == 2 && word[1] == each->letter)) {
            return each;
        }
    }
    return NULL;
}

static const option *find_option(const command *which, const char *word)
{
    size_t length = strcspn(word, "=");
    const option *found = which ? find_in(which->options, word, length) : NULL;
    return found ? found : find_in(common_options, word, length);
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] != '\0';
}

static const command *command_called(const char *name)
{
    suggestion meant = {.typed = name};
    for (size_t i = 0; commands[i]; i++) {
        if (strcmp(commands[i]->name, name) == 0) {
            return commands[i];
        }
        consider_name(&meant, commands[i]->name);
    }
    die(EXIT_USAGE, "there is no command '%s'.%s 'weightmap --help' lists them.", name,
        format_suggestion(&meant, ""));
}

/* The position of the first word that is neither an option nor an option's value. */
static int command_position(int argc, char **argv)
{
    int at = 1;
    while (at < argc && is_option(argv[at])) {
        const option *found = NULL;
        for (size_t i = 0; !found && commands[i]; i++) {
            found = find_option(commands[i], argv[at]);
        }
        at += found && found->value && !strchr(argv[at], '=') ? 2 : 1;
    }
    return at;
}

/* Takes the option at argv[*at], and its value. */
static void take_option(arguments *args, int argc, char **argv, int *at)
{
    const char *word = argv[*at];
    const option *found = find_option(args->command, word);
    if (!found) {
        const char *name = word + strspn(word, "-");
        suggestion meant = {.typed = format_string("%.*s", (int)strcspn(name, "="), name)};
        const option *const lists[] = {args->command->options, common_options};
        for (size_t i = 0; i < COUNT_OF(lists); i++) {
            for (const option *each = lists[i]; each && each->name; each++) {
                consider_name(&meant, each->name);
            }
        }
        die(EXIT_USAGE, "%s has no option %s.%s See 'weightmap %s --help'.", args->command->name,
            word, format_suggestion(&meant, "--"), args->command->name);
    }
    const char *value = strchr(word, '=');
    if (value && !found->value) {
        die(EXIT_USAGE, "--%s takes no value", found->name);
    }
    if (!value && found->value && *at + 1 == argc) {
        die(EXIT_USAGE, "%s needs a value: %s %s", word, word, found->value);
    }
    args->names.items[args->names.count++] = found->name;
    args->values.items[args->values.count++] = value ? value + 1 : found->value ? argv[++*at] : "";
}

static _Noreturn void run_without_command(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        put_format("weightmap %s\n", wm_version());
    } else if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
                             strcmp(argv[1], "help") == 0)) {
        print_overview();
    } else if (argc == 3 && strcmp(argv[1], "help") == 0) {
        print_help(command_called(argv[2]));
    } else {
        die(EXIT_USAGE,
            "name a command, as in 'weightmap info MODEL'. 'weightmap --help' lists them.");
    }
    finish();
}

arguments parse_arguments(int argc, char **argv)
{
    int position = command_position(argc, argv);
    if (position >= argc || strcmp(argv[position], "help") == 0) {
        run_without_command(argc, argv);
    }
    const command *which = command_called(argv[position]);
    const char **room = allocate(3 * (size_t)argc, sizeof *room);
    arguments args = {which, {room, 0}, {room + argc, 0}, {room + 2 * (size_t)argc, 0}};
    bool operands_only = false;
    for (int at = 1; at < argc; at++) {
        if (!operands_only && strcmp(argv[at], "--") == 0) {
            operands_only = true;
        } else if (!operands_only && is_option(argv[at])) {
            take_option(&args, argc, argv, &at);
        } else if (at != position) {
            args.operands.items[args.operands.count++] = argv[at];
        }
    }
    if (has_option(&args, "help")) {
        print_help(which);
        finish();
    }
    if (args.operands.count < which->min_operands || args.operands.count > which->max_operands) {
        die(EXIT_USAGE, "usage: weightmap %s %s. See 'weightmap %s --help'.", which->name,
            which->operands, which->name);
    }
    return args;
}
