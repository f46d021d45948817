"""Search, written once for every model."""
