"""A posterior as a bank of whole mechanisms, and what a fact does to it."""
