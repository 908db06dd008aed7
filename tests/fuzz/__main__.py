"""Fuzzes one file reader, with the `fuzz` extra installed:

    cd tests && python -m fuzz raw|dyr|matpower|pandapower|recordings

Anything but a sound result or an InputError is a fault. The first input that shows each fault is
kept in the work folder, as a file that a user could have sent.
"""

import hashlib
import importlib
import os
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import deque
from pathlib import Path

import atheris
import click

TARGETS = {
    "raw": "raw_cases",
    "dyr": "dyr_files",
    "matpower": "matpower_cases",
    "pandapower": "nets",
    "recordings": "uploads",
}
MAX_RSS_MB = 1024
MAX_INPUT_BYTES = 32_768
SLOW_CPU_S = 5
HANG_S = 120  # by the wall clock, which may be far ahead on a busy machine


class Campaign:
    """Goes on after a fault, so that one run finds several."""

    def __init__(self, check, folder, cpu_s):
        self.check, self.folder, self.cpu_s = check, folder, cpu_s
        self.executions, self.accepted, self.faults = 0, 0, set()
        self.sound = deque(maxlen=100)
        self.start_s = time.process_time()

    def try_input(self, content):
        before_s = time.process_time()
        try:
            with warnings.catch_warnings(action="error"):
                if self.check(content):
                    self.accepted += 1
                    self.sound.append(content)
            assert time.process_time() - before_s < SLOW_CPU_S, "too slow"
        except Exception as error:
            self.keep(content, error)
        self.executions += 1
        if (used_s := time.process_time() - self.start_s) > self.cpu_s:
            print(
                f"{self.executions} executions in {used_s / 60:.1f} CPU minutes:"
                f" {self.accepted} accepted, {len(self.faults)} faults.",
                flush=True,
            )
            os._exit(bool(self.faults))  # libFuzzer would take any other way out for a crash

    def keep(self, content, error):
        frames = traceback.extract_tb(error.__traceback__)
        last = ([frame for frame in frames if "voltfold" in frame.filename] or frames)[-1]
        fault = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        if fault not in self.faults:
            self.faults.add(fault)
            (self.folder / fault).write_bytes(content)
            print(f"FAULT {self.folder / fault}: {str(error)[:300]}", flush=True)


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(TARGETS))
@click.option("--cpu-minutes", default=10.0)
@click.option("--work", type=Path, default=Path(tempfile.gettempdir(), "voltfold-fuzz"))
def main(name, cpu_minutes, work):
    ours = ["voltfold.grid_cases.importers", "voltfold.grid_cases.recordings"]
    with atheris.instrument_imports(include=ours):
        target = importlib.import_module(f"fuzz.{TARGETS[name]}")
        seeds = target.seeds()
        assert all(map(target.check, seeds)), "a seed is refused"  # also loads the lazy imports
    corpus = work / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def mutate(content, max_size, seed):
        def scramble(part):
            return atheris.Mutate(part, len(part) + 32)

        rng = random.Random(seed)
        # Most of the corpus is refused early, and the deepest code needs a file that is not.
        if rng.random() < 0.25:
            content = rng.choice(rng.choice([seeds, campaign.sound or seeds]))
        return target.mutated(content, rng, scramble)[:max_size]

    flags = [
        f"-rss_limit_mb={MAX_RSS_MB}",
        f"-max_len={MAX_INPUT_BYTES}",
        f"-timeout={HANG_S}",
        f"-artifact_prefix={corpus.parent}/",
        "-len_control=0",
        "-mutate_depth=3",
    ]
    campaign = Campaign(target.check, corpus.parent, 60 * cpu_minutes)
    atheris.Setup([sys.argv[0], *flags, str(corpus)], campaign.try_input, custom_mutator=mutate)
    atheris.Fuzz()


main()
