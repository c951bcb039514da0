"""Causal video generators."""
