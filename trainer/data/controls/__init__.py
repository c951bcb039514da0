"""What was done between the frames of a recording."""
