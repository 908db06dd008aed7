"""What a study measures of each rollout, with error bounds."""
