"""The dynamic models of generating units, each written once.

A `model` is one file in one of the folders here, in plain arithmetic on `expressions` and the
shared `blocks`; the `catalogue` finds it. A `unit` joins models through named signals. Its
`equations` are traced into a `program`, which NumPy and torch evaluate and the kernels compile.
"""
