/* weightmap manual and completions: both are written from the tables of commands and options. */
#include <string.h>

#include "cli.h"
#include "print.h"

static void put_roff(const char *text, size_t length)
{
    put("\\&");
    for (size_t i = 0; i < length; i++) {
        put(text[i] == '-' ? "\\" : "");
        put_bytes(text[i] == '\'' ? "\\(aq" : &text[i], text[i] == '\'' ? 4 : 1);
    }
    put("\n");
}

static void roff_line(const char *request, const char *text)
{
    put(request);
    put_roff(text, strlen(text));
}

static void roff_options(const option *options)
{
    for (const option *each = options; each && each->name; each++) {
        roff_line(".TP\n.B ", format_option(each));
        roff_line("", each->help);
    }
}

static void run_manual(const arguments *args)
{
    (void)args;
    put_format(".TH WEIGHTMAP 1 \"\" \"weightmap %s\"\n.nh\n.ad l\n.SH NAME\nweightmap \\- open "
               "model checkpoints without loading them\n",
               wm_version());
    put(".SH SYNOPSIS\n.B weightmap\n.I COMMAND\n.RI [ OPTIONS ]\n.SH DESCRIPTION\n" ABOUT_SRC
        ".SH COMMANDS\n");
    for (const command *const *each = commands; *each; each++) {
        roff_line(".SS ", format_string("%s %s", (*each)->name, (*each)->operands));
        roff_line("", format_string("%s.", (*each)->summary));
        roff_options((*each)->options);
        put(".PP\n.EX\n");
        for (const char *line = (*each)->examples; *line; line += strcspn(line, "\n") + 1) {
            put_format("weightmap %s ", (*each)->name);
            put_roff(line, strcspn(line, "\n"));
        }
        put(".EE\n");
    }
    put(".SH OPTIONS\nEvery command that opens a model takes these.\n");
    roff_options(common_options);
    put(".SH ENVIRONMENT\nHF_TOKEN, HF_ENDPOINT, HF_HOME and HF_HUB_OFFLINE apply to the Hub, and "
        "the usual AWS_ variables to S3.\nThe proxy variables and SSL_CERT_FILE apply to both. "
        "NO_COLOR turns colour off.\n.SH EXIT STATUS\n" ABOUT_STATUS);
}

static void put_option_names(const option *options)
{
    for (const option *each = options; each && each->name; each++) {
        put_format(" --%s", each->name);
    }
}

static void put_command_cases(const char *assignment, const char *end)
{
    for (const command *const *each = commands; *each; each++) {
        put_format("    %s) %s", (*each)->name, assignment);
        put_option_names((*each)->options);
        put_option_names(common_options);
        put_format("%s ;;\n", end);
    }
}

static void complete_bash(void)
{
    put("_weightmap() {\n    local word=${COMP_WORDS[COMP_CWORD]} words=\n    case "
        "${COMP_WORDS[1]} in\n");
    put_command_cases("words='", "'");
    put("    esac\n    if ((COMP_CWORD == 1)); then\n        words='");
    for (const command *const *each = commands; *each; each++) {
        put_format(" %s", (*each)->name);
    }
    put("'\n    elif [[ $word != -* ]]; then\n        words=\n    fi\n    COMPREPLY=($(compgen -W "
        "\"$words\" -- \"$word\"))\n}\ncomplete -o default -F _weightmap weightmap\n");
}

static void complete_zsh(void)
{
    put("#compdef weightmap\nlocal -a choices\nif ((CURRENT == 2)); then\n    choices=(\n");
    for (const command *const *each = commands; *each; each++) {
        put_format("        \"%s:%s\"\n", (*each)->name, (*each)->summary);
    }
    put("    )\n    _describe command choices\nelif [[ $PREFIX == -* ]]; then\n    case $words[2] "
        "in\n");
    put_command_cases("compadd --", "");
    put("    esac\nelse\n    _files\nfi\n");
}

static void fish_options(const char *condition, const option *options)
{
    for (const option *each = options; each && each->name; each++) {
        put_format("complete -c weightmap -n '%s' -l %s%s -d \"%s\"\n", condition, each->name,
                   each->value ? " -r" : "", each->help);
    }
}

static void complete_fish(void)
{
    for (const command *const *each = commands; *each; each++) {
        put_format("complete -c weightmap -n __fish_use_subcommand -f -a %s -d \"%s\"\n",
                   (*each)->name, (*each)->summary);
        fish_options(format_string("__fish_seen_subcommand_from %s", (*each)->name),
                     (*each)->options);
    }
    fish_options("not __fish_use_subcommand", common_options);
}

static void run_completions(const arguments *args)
{
    const char *shell = args->operands.items[0];
    if (strcmp(shell, "bash") == 0) {
        complete_bash();
    } else if (strcmp(shell, "zsh") == 0) {
        complete_zsh();
    } else if (strcmp(shell, "fish") == 0) {
        complete_fish();
    } else {
        die(EXIT_USAGE, "there are completions for bash, zsh and fish, not for '%s'", shell);
    }
}

const command manual_command = {
    .name = "manual",
    .operands = "",
    .summary = "Print the man page",
    .examples = "| man -l -\n",
    .opens_no_model = true,
    .run = run_manual,
};

const command completions_command = {
    .name = "completions",
    .operands = "bash|zsh|fish",
    .summary = "Print the completions for a shell",
    .examples = "bash > ~/.local/share/bash-completion/completions/weightmap\n",
    .opens_no_model = true,
    .min_operands = 1,
    .max_operands = 1,
    .run = run_completions,
};
