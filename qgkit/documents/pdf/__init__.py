"""The PDF reader: glyphs to lines, lines to columns and tables, and those to HTML."""
