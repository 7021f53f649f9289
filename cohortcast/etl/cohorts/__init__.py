"""The adapters that need more logic than a mapping file holds."""
