"""The torch engine: integrates the projected equation itself, on the CPU or a GPU.

`engine` runs a `system` (bus-local or dense) on a batch of `networks`.
"""
