"""What a run keeps: resumable state, EMA, best state and exports."""
