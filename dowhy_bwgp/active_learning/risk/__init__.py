"""The mechanisms' risk, and how much of it an experiment would remove."""
