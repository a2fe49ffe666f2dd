"""From a table's columns to the matrix that models read: names, types, categories and times."""
