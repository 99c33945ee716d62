"""Rendered walls whose cracks have exactly known centre-lines and widths."""
