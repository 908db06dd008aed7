"""The torch engine: integrates the projected equation itself, on the CPU or a GPU.

`engine` decides on the host what a `run` does next on the device. A run integrates a `system`
(bus-local or dense) on a batch of `networks`. The bus-local system's `constraints` are solved by
`sparse_solver`, to the plan that `rounds` makes.
"""
