"""Hydra's config tree."""
