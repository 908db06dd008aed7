"""Studies: their requests, the shards that workers share, and the ranked results."""
