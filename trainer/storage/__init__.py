"""Files that appear whole or not at all: JSON, tensors, and the folder of a run."""
