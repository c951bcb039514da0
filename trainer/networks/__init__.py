"""The student under FSDP, the frozen networks, and the passes through them."""
