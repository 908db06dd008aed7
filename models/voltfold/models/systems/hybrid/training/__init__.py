"""Training, augmentation and scoring of a hybrid plugin's models."""
