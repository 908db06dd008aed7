"""The compiled engine: Numba kernels that run scenarios side by side in vector lanes.

`engine` is the way in. It packs the grid (`packing`) and the scenarios (`events`) for one
`elimination` order, and calls `driver` through `entry`. That steps (`stepping`) the sources
(`sources`), solves the loads (`fixed_point`, and `newton` where that stalls) and writes `samples`.
`lanes` supplies the vector arithmetic, `records` names the arrays and `workspace` lays them out.
"""
