import json

import pytest

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.files.events_file import read_events


@pytest.mark.parametrize("name", ["voltages", "admittance", "parameters", "history"])
def test_a_scenario_that_is_more_than_its_events_is_refused(name):
    request = {"scenarios": [{"events": []}, {"events": [], name: {"2": {}}}]}
    with pytest.raises(InputError, match=rf"scenarios\[1\]\.{name}"):
        read_events(json.dumps(request).encode())
