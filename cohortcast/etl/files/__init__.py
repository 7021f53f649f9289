"""From files to cells: listing, headers, numbers and dates."""
