"""Learning a grid surrogate from bus voltages, and measuring how good it is. Start at `train`."""
