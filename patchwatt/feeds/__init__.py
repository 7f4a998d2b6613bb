"""CVE feeds: where they are, how each format is read, and what they say together."""
