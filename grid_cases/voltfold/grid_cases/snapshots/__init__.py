"""Other operating points of a grid's network.

A snapshot is a `Grid` with the same rows, branches and sources, so that it shares the grid's
engines and models. What is out of service is marked so, and a dead bus is at 0 pu.
"""
