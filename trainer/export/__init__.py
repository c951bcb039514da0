"""Opening a run, an export or foreign weights, and writing weights for other tools."""
