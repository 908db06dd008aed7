"""What several exciters share."""
