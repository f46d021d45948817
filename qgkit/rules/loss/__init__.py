"""Compiler backend for training: a loss on the probability that a left-to-right model satisfies a rule."""
