"""Generator weights in their published forms."""
