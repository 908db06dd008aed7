import os

# Tests run side by side, and torch's threads would spin while they wait for each other's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
