"""Interpreting the body of a loop on symbols."""
