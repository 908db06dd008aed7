"""The Numba source of the integrator, which the CUDA engine compiles too.

`entry` calls `driver`. That integrates (`stepping`) the `units`, solves the network (`fixed_point`,
and `newton` where that stalls) and writes `samples`. `dispatch` calls the units' own equations.
`lanes` supplies the arithmetic on `vectors`. `records` names the arrays, which go by `references`.
"""
