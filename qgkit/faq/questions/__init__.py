"""The sources of a FAQ's questions."""
