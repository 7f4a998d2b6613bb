"""Tells people, once, that a fix was confirmed to cost more than they accept."""
