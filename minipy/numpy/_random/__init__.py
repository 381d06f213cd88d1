"""What `minipy.numpy.random` is made of. Only that module imports it, since `numpy.random` is slow to load."""
