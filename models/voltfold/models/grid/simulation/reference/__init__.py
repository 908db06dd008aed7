"""The torch engine: a small reference with dense matrices, and the only one for dense models.

`engine` splits a batch into `run`s. A run integrates a `system` on a batch of `networks`: the
paper's `dense_system`, or a `local_system`, whose `units` evaluate the same programs as the
kernels. `gradients` differentiates a rollout.
"""
