"""Marks for the tests that need more than a CPU."""

import pytest
import torch

from voltfold.models.grid.simulation.cuda.engine import is_installed

GPU = "cuda:0"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
needs_cuda_extra = pytest.mark.skipif(not is_installed(), reason="the cuda extra is missing")
