/* The help, written from the tables of commands and options. */
#include <string.h>

#include "cli.h"
#include "print.h"

void print_overview(void)
{
    put("weightmap opens model checkpoints without loading them.\n\nUsage: weightmap COMMAND "
        "[OPTIONS]\n\n");
    table list = {.alignment = "ll"};
    for (size_t i = 0; commands[i]; i++) {
        TABLE_ROW(&list, format_string("  %s %s", commands[i]->name, commands[i]->operands),
                  commands[i]->summary);
    }
    table_print(&list);
    put("\n" ABOUT_SRC "'weightmap COMMAND --help' gives a command's options and examples.\n\n"
        "Exit status: " ABOUT_STATUS);
}

const char *format_option(const option *which)
{
    const char *letter = which->letter ? format_string("-%c, ", which->letter) : "";
    return format_string("%s--%s%s%s", letter, which->name, which->value ? " " : "",
                         which->value ? which->value : "");
}

static void add_options(table *list, const option *options)
{
    for (const option *each = options; each && each->name; each++) {
        TABLE_ROW(list, format_string("  %s", format_option(each)), each->help);
    }
}

void print_help(const command *which)
{
    put_format("Usage: weightmap %s %s [OPTIONS]\n\n%s.\n", which->name, which->operands,
               which->summary);
    if (!which->opens_no_model) {
        table list = {.alignment = "ll"};
        put(ABOUT_SRC "\nOptions:\n");
        add_options(&list, which->options);
        add_options(&list, common_options);
        table_print(&list);
    }
    put("\nExamples:\n");
    for (const char *line = which->examples; *line; line += strcspn(line, "\n") + 1) {
        put_format("  weightmap %s %.*s\n", which->name, (int)strcspn(line, "\n"), line);
    }
}
