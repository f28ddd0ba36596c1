"""Benchmarks. Run each from the project's root: python -m benchmarks.<name>."""

import os

for _variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):  # one core for fpstream and for its peers alike
    os.environ.setdefault(_variable, "1")
