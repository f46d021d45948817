"""Compiler stage 2: from formulas to automata over words, and then over tokens."""
