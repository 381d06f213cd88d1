"""The methods, operators and protocols of arrays."""
