"""Differentiable maps between latents and pixels."""
