"""Data loading, preprocessing and splitting."""
