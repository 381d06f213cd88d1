"""MXNet as an engine."""
