"""Estimates of a model's parameters from a measured window.

A `window`, cleaned by `state_estimation`, gives each source's `terminals`. Playing those back is
the `fit`, whose steps are a `regression`. The `encoder` reads the fit's first steps, `estimates`
joins the sources' answers, and `scenarios` hands them to the engines. `training` makes an encoder.
"""
