"""The compiled engine: Numba kernels that run scenarios side by side in vector lanes.

`engine` is the way in. It packs the grid (`packing`) and the scenarios (`event_table`) for one
`elimination` order, and calls `driver` through `entry`. That integrates (`stepping`) the `units`,
solves the network (`fixed_point`, and `newton` where that stalls) and writes `samples`. The units'
own equations are compiled apart, by `codegen`, and called through `dispatch`. `lanes` supplies the
vector arithmetic, `records` names the arrays and `workspace` lays them out.
"""
