"""What needs nothing else of minipy: strides, nested containers, locks and the names in pickles."""
