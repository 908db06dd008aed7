"""Readers of the files that recordings come in."""
