# Helpers that bench/run.py times. They use POSIX directly, as the limits to compare with.
if(UNIX)
  add_executable(bench_empty empty.c)
  add_executable(bench_load load.c)
  add_executable(bench_process process.c)
  target_link_libraries(bench_load PRIVATE weightmap::static Threads::Threads)
endif()
