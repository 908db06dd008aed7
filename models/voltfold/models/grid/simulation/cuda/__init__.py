"""The cuda engine: the compiled engine's kernels, fused into one, with a GPU thread per scenario.

`engine` is the way in. It sends chunks of a batch to a `gpu`, which is a `device` and runs the
`binary`. That is `entry` compiled, which calls the CPU's kernels as `binding` loads them on
`thread_lanes`, and the units' programs as `codegen` writes them. So there is a binary for each set
of programs.
`gpu` and what it imports need the `cuda` extra; `engine` does not, until it is asked for a GPU.
"""

WARP = 32  # threads
