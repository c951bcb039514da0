"""The files of conf/ whose values have changed since the first release, as they were. Never edit them."""
