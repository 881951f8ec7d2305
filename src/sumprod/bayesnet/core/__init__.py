"""A network as plain data: its DAG and tables, their checks, and what needs no circuit."""
