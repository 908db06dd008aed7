"""Checks of a recording against its grid and its events."""
