"""A command pays only for the libraries that it uses. Each of these takes up to seconds."""

import json
import subprocess
import sys

SCRIPT = """
import json, sys
from voltfold.service.cli import main

for command in sys.argv[1:]:
    main(command.split(), standalone_mode=False)
    slow = {"torch", "numba", "pandas", "matplotlib"} & sys.modules.keys()
    print("loaded", json.dumps(sorted(slow)))
"""
NEEDS = {
    "models list": [],
    "snapshot list --grid ieee14": [],
    "dataset list": [],
    "rollout --model ieee39-machines --t-end-s 0.1": ["numba"],
    "study --model ieee39-machines --t-end-s 0.2": ["numba"],
}


def test_only_rollouts_load_numba_and_those_of_a_bus_local_model_need_no_torch(data_dir):
    commands = [f"{command} --data-dir {data_dir}" for command in NEEDS]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *commands], capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith("loaded ")]
    assert [json.loads(line[7:]) for line in lines] == list(NEEDS.values()), done.stderr
