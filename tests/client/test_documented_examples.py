"""Runs the code blocks of the README, the guide and the client's page, in order, as they stand.

Only the server's address is changed. A block is `sh` or `python`, or else text that is not run.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from service.jobs.deployment import DEADLINE_S, VOLTFOLD
from skipping import skip_unless_in_ci

ROOT = Path(__file__).resolve().parents[2]
# The commands that are not run: those that install, serve, or run these tests.
NOT_RUN = re.compile(r"^(make (serve|install|test)|\S*pip install|\S*voltfold serve)\b.*$", re.M)
NOT_CODE = "text", "json"
ADDRESS = re.compile(r"(http://)?(localhost|127\.0\.0\.1):8000")


def blocks_of(page):
    """Each is padded to its place in the page, so that an error names the right line."""
    text = (ROOT / page).read_text()
    for found in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S):
        if found[1] not in NOT_CODE:
            yield found[1], "\n" * text.count("\n", 0, found.start(2)) + found[2]


@pytest.fixture
def clone(tmp_path, monkeypatch, server, url):
    """A folder like a clone after `make install`, whose commands work on the server's data."""
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    for name, command in (("python", [sys.executable]), ("voltfold", VOLTFOLD)):
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (programs / name).chmod(0o755)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\nnoproxy = *\n")
    for name in [name for name in os.environ if name.startswith("VOLTFOLD_")]:
        monkeypatch.delenv(name)
    settings = {"VOLTFOLD_URL": url, "VOLTFOLD_DATA_DIR": server.data_dir, "CURL_HOME": tmp_path}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/client.md"])
def test_the_examples_run(page, url):
    """Warnings are errors here, so each rollout that Python shows is also `ok` and `inside`."""
    names, ran = {}, 0
    try:
        for language, block in blocks_of(page):
            code = ADDRESS.sub(url, block)
            if language == "python":
                exec(compile(code, page, "exec"), names)
            else:
                assert language == "sh", f"Mark each block as sh, python or one of {NOT_CODE}."
                code = NOT_RUN.sub("", code)
                if "curl " in code and not shutil.which("curl"):
                    skip_unless_in_ci("curl is not installed")
                subprocess.run(
                    ["bash", "-euo", "pipefail", "-c", code], check=True, timeout=DEADLINE_S
                )
            ran += bool(code.strip())
    finally:
        if "client" in names:
            names["client"].close()
    assert ran
