"""Tests that need something installed."""

import os

import pytest


def skip_unless_in_ci(reason):
    """CI installs everything, so there a skip would hide a broken installation."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
