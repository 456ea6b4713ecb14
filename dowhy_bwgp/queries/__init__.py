"""The public questions put to a fitted graph."""
