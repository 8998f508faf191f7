import os

# The tests run in a process for each core, where more threads would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Where llama.cpp aborts, it would first attach a debugger to itself.
os.environ.setdefault("GGML_NO_BACKTRACE", "1")
