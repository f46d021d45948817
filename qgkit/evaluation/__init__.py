"""Protocols, controls, significance and the report."""
