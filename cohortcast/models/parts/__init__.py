"""The forecasters' own pieces."""
