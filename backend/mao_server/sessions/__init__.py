"""Sessions and their history: listing, search, side tasks, promotion."""
