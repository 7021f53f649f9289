"""Finding and reading brain maps, and making them from raw scans."""
