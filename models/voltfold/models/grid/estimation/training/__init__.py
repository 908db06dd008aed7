"""Makes, augments and validates a model's encoder, on simulated `trials`.

Where this departs from the paper on expert augmentation, or from its code:

- The decoder is one source's playback on its measured signals, linearised once for each window. So
  the loss needs no network solve and no time stepping, and the model stays frozen throughout.
- The encoder reads least-squares features instead of the raw window through a GRU. It then learns
  in few steps, extrapolates, and serves units of any kind.
- z_e is normal in its logarithm, so it stays positive. HVAE's R_DA1 and R_DA2 are in standardised
  units, so their weights mean the same on any system.
- R_DA2 reads whole windows, through the estimator that serves. The released code mixes up batch and
  time, and its update of APHYNITY's multiplier never reaches the loss.
- Augmentation adds -ln q(z_e) as in the paper, which serves both learners; its code uses a squared
  error. Synthetic windows are noisy closed-loop rollouts, log-uniform in the parameters, because a
  source's power depends on the whole grid's parameters.
- The last epoch is kept: the learning rate falls to zero, and a validation set from the training
  range cannot judge the wider one.
"""
