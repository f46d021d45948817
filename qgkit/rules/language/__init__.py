"""Compiler stage 1: from `.rules` text to formulas, and their reference semantics."""
