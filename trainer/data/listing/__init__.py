"""Which files there are, and their captions."""
