"""A training run and its loop."""
