import pytest

from grid_cases.recordings.samples import ring
from voltfold.service.storage.grids import GridStore


@pytest.fixture
def grid(data_dir):
    """Stored as "ring"."""
    GridStore(data_dir).add(ring())
    return ring()
