"""Systems of which an expert knows a part: dy/dt = F_e(t, y; z_e) + F_a(y; z_a).

An author fills in a `plugin.HybridPlugin` with the records of `parts` and one of the `sources`.
"""
