"""Playback: one unit, driven by its recorded terminal, with no network to solve.

`cleaning` takes noise off the runs and `segments` cuts them at their events. `data` lays out what
each source saw, and `replay` runs many sets of a unit's parameters on that, in `kernel`.
"""
