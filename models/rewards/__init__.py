"""Differentiable scores of single videos."""
