/* Runs a command with its output discarded, and prints its seconds and its peak resident KiB. A
 * child of Python would be charged with Python's own memory and its slower start. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"

int main(int argc, char **argv, char **environment)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    double start = seconds_now();
    pid_t child;
    int status;
    struct rusage usage;
    if (argc < 2 || posix_spawnp(&child, argv[1], &actions, NULL, argv + 1, environment) != 0 ||
        wait4(child, &status, 0, &usage) != child) {
        return 1;
    }
    printf("%.6f %ld\n", seconds_now() - start, usage.ru_maxrss);
    return status != 0;
}
