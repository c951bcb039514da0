"""Will a run work and fit, and how long will it take?"""
