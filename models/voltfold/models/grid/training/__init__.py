"""Fits a model of a grid and validates it. Start at `train`.

From a simulator, `local` draws a `dataset` of runs, lays them out as `tapes`, and fits ever larger
models by `playback_fit`; `dense` fits the paper's model. `recorded` learns from recordings.
`validation` then scores the result on `held_out` scenarios, which also set its `envelope`.
"""
