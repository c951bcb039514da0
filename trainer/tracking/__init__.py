"""What a run shows: logs, metrics, wandb and the report."""
