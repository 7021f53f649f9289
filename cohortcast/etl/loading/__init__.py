"""From checked rows to a stored cohort, and taking them out again."""
