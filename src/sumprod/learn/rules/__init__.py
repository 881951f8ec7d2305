"""Rules among the columns of a table: reading those that a user declares, and finding others."""
