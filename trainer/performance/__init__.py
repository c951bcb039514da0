"""Measuring and predicting the cost of an update."""
