"""The shipped `.rules` files and lexicons."""
