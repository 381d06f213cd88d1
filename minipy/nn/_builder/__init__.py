"""What `minipy.nn.model_builder` and `minipy.nn.modules` are made of."""
