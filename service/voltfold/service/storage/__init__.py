"""The data directory: plain files, which several processes and machines can share."""
