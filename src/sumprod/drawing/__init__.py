"""Layout, SVG and charts, with no knowledge of what they show."""
