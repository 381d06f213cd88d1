"""SciPy's root finders, minimisers and fits, differentiated as the solutions of their equations."""
