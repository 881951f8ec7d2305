"""From columns of text to columns of values, and back. Which variable a column becomes is for `column_kinds`."""
