"""What a function reaches other than through its arguments, and whether that has changed."""
