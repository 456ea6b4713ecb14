"""The engine that the queries and both applications share."""
