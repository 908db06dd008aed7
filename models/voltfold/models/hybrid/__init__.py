"""Hybrid models, dy/dt = F_e(y; z_e) + F_a(y; z_a), with an encoder that gives z_e and z_a.

A `system` is the decoder: `grid/estimation` has one, and `systems/hybrid` makes one from a
plugin. A learner (`aphynity` or `hvae`) joins it to an `encoder` and defines the loss;
`training` minimises that without labels, and `augmentation` then teaches the encoder a wider range
of z_e.
"""
