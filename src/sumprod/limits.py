"""The limits on what is read and built, which docs/limits.md lists. Past one, a `LimitError` comes before the work."""

# Files, after any decompression
MAX_TABLE_BYTES = 2_000_000_000
MAX_MODEL_BYTES = 2**28  # of a network, or of another tool's circuit

# Tables
MAX_COLUMNS = 100_000
MAX_LINE = 20_000_000  # characters, in the rows by which the layout is found
MAX_CELLS = 1_000_000_000  # of a sample, or of a Parquet file, which can state any number of them in a few bytes
MAX_LISTED_STATES = 50_000  # of a discrete column, in a fit that reads its table in parts
MAX_SHEET_CELLS = 50_000_000  # from A1 to the last row and column in use

# Circuits and networks
MAX_SIZE = 2_000_000_000  # units, edges between units, or parameters: the engine counts each in 32 bits
MAX_VARIABLES = 100_000  # a scope takes one bit for each
MAX_STATES = 5_000_000  # of one variable, and of all that a file merely counts
MAX_ENTRIES = 100_000_000  # of all the probability tables that a file or a fit asks for
MAX_AXES = 32  # variables in one table
MAX_NESTING = 200_000  # brackets that are open at once in SPFlow's text

# Logic
MAX_DIAGRAM_TERMS = 3_000_000  # of a compiled formula
MAX_FORMULA_BYTES = 2**25  # of a DIMACS, SDD or vtree file
MAX_AUTOMATON_STATES = 100_000
MAX_AUTOMATON_ENTRIES = 200_000_000  # of its table of states by columns
