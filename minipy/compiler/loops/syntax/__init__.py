"""The source of users' functions: finding, analysing and rewriting it."""
