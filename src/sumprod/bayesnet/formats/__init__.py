"""Networks in other programs' files and objects. Each file format is a module with `parse` and `lines`."""
