"""Fits a model of a grid and validates it. Start at `train`.

Runs are `recorded` or `simulated`. From either, `learning` makes a bus-local model, by `fitting`
each source to its `playback`; `dense` fits the paper's model. `validation` scores the result on
`held_out` scenarios or runs, which also give its `envelope` and its `calibration`.
"""
