"""One file for each training signal."""
