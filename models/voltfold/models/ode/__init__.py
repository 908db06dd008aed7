"""Ordinary differential equations in torch: neural ones, and Runge-Kutta solvers for batches."""
