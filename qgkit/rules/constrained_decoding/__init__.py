"""Compiler backend for decoding: token masks that enforce hard rules."""
