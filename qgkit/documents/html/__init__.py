"""The HTML reader. The Markdown, DOCX and PDF readers produce HTML, and share its conversion to blocks."""
