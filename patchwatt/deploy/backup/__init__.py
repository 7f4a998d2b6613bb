"""Both databases and the store's files as one archive, and back."""
