"""What `python -m minipy` does."""
