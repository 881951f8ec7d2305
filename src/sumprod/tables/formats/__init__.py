"""Each kind of file, read into cells and written from them: delimited text, Parquet and workbooks."""
