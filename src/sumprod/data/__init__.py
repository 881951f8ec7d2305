"""Variables, evidence and tables: everything that turns the user's labels into numbers and back."""
