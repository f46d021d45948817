"""Readers that convert a policy document to passages under their headings."""
