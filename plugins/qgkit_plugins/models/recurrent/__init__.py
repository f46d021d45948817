"""Recurrent models over a word vocabulary."""
