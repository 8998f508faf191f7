/* The weightmap program. A new command is a file and a row here. */
#include "cli.h"

static const command *const commands[] = {&info_command, &ls_command,  &layers_command,
                                          &meta_command, &get_command, &convert_command,
                                          &refs_command};

int main(int argc, char **argv)
{
    argv = platform_start(&argc, argv);
    arguments args = parse_arguments(commands, COUNT_OF(commands), argc, argv);
    args.command->run(&args);
    finish(EXIT_DONE);
}
