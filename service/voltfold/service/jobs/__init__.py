"""Background jobs. The record on disk is the truth; a queue only says who runs what next."""
