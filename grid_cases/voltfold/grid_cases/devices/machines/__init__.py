"""Synchronous machines. Each may have an exciter, a governor and a stabiliser."""
