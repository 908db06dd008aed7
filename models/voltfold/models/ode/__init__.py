"""Adaptive Runge-Kutta integration in torch, with a step size for each member of a batch."""
