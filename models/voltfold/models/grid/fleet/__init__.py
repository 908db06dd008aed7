"""Fleet models: one set of device equations for all sources, whose parameters vary from run to run.

A measured `window` gives each source's `signals`. The encoder reads those through its
`least_squares` layer, and `estimates` fits and judges its answer with the `decoder`. `model` holds
the two, and `scenarios` hands their answers to the engines. `training` makes a model from a
simulated `population`, and `validation` scores it.
"""
