"""The monotone map between a target and its noise."""
