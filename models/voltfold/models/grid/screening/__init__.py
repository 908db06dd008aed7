"""Screening: which of many disturbances would hurt, and how sure that is.

`contingencies` and `monte_carlo` make scenarios. `screener` rolls them out in `batches`, has
`metrics` measure them and `verdicts` judge them, and keeps no trajectory. `clearing`, `transfer`
and `redispatch` search among variants of the scenarios.
"""
