"""Frozen video encoders."""
