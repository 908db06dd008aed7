"""The compiled loops that reduce one scenario's curves to its figures, on a CPU or on a GPU.

They are plain functions that allocate nothing. NaN marks what does not count, and fails every
comparison. Curves are (time, element), as the engines write them.
"""
