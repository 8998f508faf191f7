/* The help, written from the tables of commands and options. */
#include <string.h>

#include "cli.h"
#include "print.h"

#define ABOUT_SRC                                                                                  \
    "SRC is a file, a folder, an index or any member of a shard set: local, http(s)://, hf:// or " \
    "s3://.\n"

void print_overview(const command *const *commands, size_t count)
{
    put("weightmap opens model checkpoints without loading them.\n\nUsage: weightmap COMMAND "
        "[OPTIONS]\n\n");
    table list = {.alignment = "ll"};
    for (size_t i = 0; i < count; i++) {
        TABLE_ROW(&list, format_string("  %s %s", commands[i]->name, commands[i]->operands),
                  commands[i]->summary);
    }
    table_print(&list);
    put("\n" ABOUT_SRC "'weightmap COMMAND --help' gives a command's options and examples.\n\n"
        "Exit status: 0 done, 1 a finding, 2 usage, 3 bad or unsupported input, 4 I/O or "
        "network.\n");
}

static void add_options(table *list, const option *options)
{
    for (const option *each = options; each && each->name; each++) {
        const char *letter = each->letter ? format_string("-%c, ", each->letter) : "";
        TABLE_ROW(list,
                  format_string("  %s--%s %s", letter, each->name, each->value ? each->value : ""),
                  each->help);
    }
}

void print_help(const command *which)
{
    put_format("Usage: weightmap %s %s [OPTIONS]\n\n%s.\n" ABOUT_SRC "\nOptions:\n", which->name,
               which->operands, which->summary);
    table list = {.alignment = "ll"};
    add_options(&list, which->options);
    add_options(&list, common_options);
    table_print(&list);
    put("\nExamples:\n");
    for (const char *line = which->examples; *line; line += strcspn(line, "\n") + 1) {
        put_format("  weightmap %s %.*s\n", which->name, (int)strcspn(line, "\n"), line);
    }
}
