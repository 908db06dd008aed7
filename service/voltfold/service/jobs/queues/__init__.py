"""Queues carry only the ids of jobs. The reconciler keeps them in step with the records."""
