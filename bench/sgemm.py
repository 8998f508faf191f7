"""The work of matmul.c, by the OpenBLAS in NumPy's wheel: sgemm.py TOKENS ROWS COLUMNS"""

import sys
import timeit

import numpy as np


def main(tokens: int, rows: int, columns: int) -> None:
    if "openblas" not in np.show_config("dicts")["Build Dependencies"]["blas"]["name"]:
        sys.exit("this NumPy does not use OpenBLAS")
    weights = (np.arange(rows * columns) % 7 - 2).astype("f4").reshape(rows, columns)
    inputs = (np.arange(tokens * columns) % 5 - 1).astype("f4").reshape(tokens, columns)
    out = np.empty((tokens, rows), "f4")
    best = min(timeit.repeat(lambda: np.matmul(inputs, weights.T, out=out), number=1, repeat=10))
    print(best, int(out.ravel().astype("i8") @ (np.arange(out.size) % 3)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
