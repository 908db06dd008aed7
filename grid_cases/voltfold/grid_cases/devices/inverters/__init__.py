"""Inverters."""
