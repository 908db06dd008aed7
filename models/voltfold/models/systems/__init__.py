"""Dynamical systems other than grids. Each is a plugin; `docs/plugins.md` shows how to add one."""
