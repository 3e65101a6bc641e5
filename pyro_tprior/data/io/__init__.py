"""From files to tables and arrays, and back."""
