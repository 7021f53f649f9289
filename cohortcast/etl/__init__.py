"""From an export's files to checked records, and from those to timepoints and features."""
