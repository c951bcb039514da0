"""Videos and scores from saved weights."""
