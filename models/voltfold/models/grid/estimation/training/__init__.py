"""Training, augmentation and validation of fleet models."""
