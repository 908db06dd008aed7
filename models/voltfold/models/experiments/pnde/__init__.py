"""The experiments of "Projected Neural Differential Equations"."""
