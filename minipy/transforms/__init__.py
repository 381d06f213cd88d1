"""`grad` and its family, all made of one `Recording`."""
