"""A comparison's way from a request to its result. Only this group and those above it know PostgreSQL."""
