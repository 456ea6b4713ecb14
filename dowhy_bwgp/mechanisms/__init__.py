"""DoWhy's view of one node."""
