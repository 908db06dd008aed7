"""Dynamical systems other than grids. Each is a plugin; `docs/plugins/` shows how to add one."""
