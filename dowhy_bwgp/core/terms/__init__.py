"""The default prior of f: a line for each parent, and an unknown number of further terms."""
