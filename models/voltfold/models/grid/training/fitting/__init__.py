"""Fits each source by itself, on its playback.

A `kind` of unit is made of parts (`machine_parts`, `inverter_parts`), each with priors for its
coordinates. `least_squares` fits one kind from one start, and `selection` searches the kinds.
"""
