"""Products, and linear algebra."""
