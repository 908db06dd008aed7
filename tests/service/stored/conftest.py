import shutil

import pytest

from service.stored.kept_data import KEPT


@pytest.fixture(params=sorted(path.name for path in KEPT.iterdir()))
def kept(request, data_dir):
    """The name of a kept data directory, of which the app's is now a copy."""
    shutil.copytree(KEPT / request.param / "data", data_dir)
    return request.param
