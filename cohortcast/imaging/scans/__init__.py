"""A study's raw scans: which there are, which need work, and how good their maps are."""
