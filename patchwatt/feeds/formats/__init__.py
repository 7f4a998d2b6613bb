"""One reader for each format of feed."""
