/* The weightmap program. A new command is a file and a row here. */
#include "cli.h"

const command *const commands[] = {&info_command,    &ls_command,          &layers_command,
                                   &meta_command,    &get_command,         &convert_command,
                                   &release_command, &merge_command,       &refs_command,
                                   &plan_command,    &split_command,       &verify_command,
                                   &stats_command,   &hash_command,        &diff_command,
                                   &eval_command,    &report_command,      &families_command,
                                   &manual_command,  &completions_command, NULL};

int main(int argc, char **argv)
{
    argv = platform_start(&argc, argv);
    arguments args = parse_arguments(argc, argv);
    if (has_option(&args, "json")) {
        enable_json_refusals();
    }
    args.command->run(&args);
    finish();
}
