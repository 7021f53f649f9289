"""Finding and reading brain maps."""
