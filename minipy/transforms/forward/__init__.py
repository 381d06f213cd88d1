"""Forward mode, from the same rules as the backward pass.

It is a tape that uses up its entries as they come: `sweep.py` carries tangents through them, and `rules.py` turns an
entry's reverse rule round. So whatever a gradient flows back through, a tangent flows forward through.
"""
