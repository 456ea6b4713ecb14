"""Matplotlib figures behind the results' ``plot`` methods."""
