"""How fast it is, beside the released procedure."""
