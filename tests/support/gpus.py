"""Marks for the tests that need more than a CPU."""

import pytest

from voltfold.models.grid.simulation.cuda.engine import is_installed

GPU = "cuda:0"
needs_gpu = pytest.mark.gpu  # `make gpu` picks these, and without a GPU they skip
needs_cuda_extra = pytest.mark.skipif(not is_installed(), reason="the cuda extra is missing")
