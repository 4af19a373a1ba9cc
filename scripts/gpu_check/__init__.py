"""The stages of `make gpu-check`. They need only Python's own library."""
