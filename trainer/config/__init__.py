"""From command-line overrides to validated, typed settings. Nothing here imports torch."""
