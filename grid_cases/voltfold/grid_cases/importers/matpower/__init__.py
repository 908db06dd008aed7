"""MATPOWER case files: a small part of MATLAB, and the tables that it builds."""
