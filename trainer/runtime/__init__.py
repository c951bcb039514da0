"""The processes of a launch: ranks, seeds, precision, stopping and phases."""
