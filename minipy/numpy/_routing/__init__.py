"""The route that a call takes, and how its arguments become arrays."""
