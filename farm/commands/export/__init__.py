"""`farm export`: from tuning runs to a database or a vendor's file."""
