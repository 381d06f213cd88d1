"""`find_nan` and `profile`: where a NaN came from, and where the time went."""
