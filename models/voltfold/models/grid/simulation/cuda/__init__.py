"""The cuda engine: the compiled engine's kernels, fused into one, with a GPU thread per scenario.

`engine` is the way in. It sends chunks of a batch to a `gpu`, which runs the `binary`. That is
`entry` compiled, which calls the CPU's kernels as `binding` loads them on `thread_lanes`.
`gpu` and what it imports need the `cuda` extra; `engine` does not, until it is asked for a GPU.
"""
