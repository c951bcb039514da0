# Add the run's overrides, so that the panels match its encoders and its wandb.project.
entity: null              # your wandb user or team; null is wandb.entity
name: reelmatch
dry_run: false            # list the panels without contacting wandb
