"""The rules language: a checker, a loss and a decoding mask from one statement."""
