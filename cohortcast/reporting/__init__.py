"""The report. It reads only stored tables, and aggregates them in SQL."""
