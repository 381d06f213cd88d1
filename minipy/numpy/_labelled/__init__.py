"""Tracked arrays that have met pandas' labels or a mask, and carry them on."""
