"""Fleet models: one set of device equations for all sources, whose parameters vary from run to run.

A measured `window` gives each source's `signals`. The encoder reads those through its
`least_squares` layer, `estimates` fits its answer with the `decoder`, and `trust_reasons` judge it.
`model` holds the two networks, and `scenarios` hands their answers to the engines. `training` makes
a model from a simulated `population`, `augmentation` widens its `ranges`, and `validation` scores
it.
"""
