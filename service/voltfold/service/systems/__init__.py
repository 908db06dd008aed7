"""Requests and replies for plugin systems."""
