"""What a column holds and how it was recorded, from its values alone."""
