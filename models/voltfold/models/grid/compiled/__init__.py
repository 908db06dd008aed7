"""The compiled engine: Numba kernels that run scenarios side by side in vector lanes.

`engine` is the way in. It packs scenarios (`packing`) for one `elimination` order and calls
`driver`, which steps (`stepping`) the sources (`sources`) and solves the loads (`fixed_point`, and
`newton` where that stalls). `lanes` supplies the vector arithmetic and `records` the arrays.
"""
