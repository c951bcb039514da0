"""Scores that say whether training helps."""
