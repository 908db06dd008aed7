"""pandapower nets, live or saved as JSON. Importing these modules loads pandapower."""
