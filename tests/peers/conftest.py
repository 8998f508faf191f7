import os

# The tests run in a process for each core, where more threads would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
