"""What is in a video file."""
