"""The `bank` model, which selects among the training questions."""
