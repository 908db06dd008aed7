"""Everything that talks to people: HTTP routes, workers, the store and the command line."""

import os

# Before NumPy and SciPy load. Their threads would spin between calls, on the cores that ours use.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
