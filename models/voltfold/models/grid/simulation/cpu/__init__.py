"""The compiled engine: Numba kernels that run scenarios side by side in vector lanes.

`engine` is the way in. It packs the grid (`packing`) and the scenarios (`event_table`), lays out
the `workspace` and calls the `kernels`. The units' own equations are compiled apart, by `codegen`.
"""
