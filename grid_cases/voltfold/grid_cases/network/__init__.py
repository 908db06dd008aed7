"""The static grid: buses, branches, loads, the admittance matrix and its switching states."""
