"""Words, sentences and text similarity. Nothing here depends on models or rules."""
