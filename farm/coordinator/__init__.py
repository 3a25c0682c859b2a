"""The engine: hands jobs to slots and sees that each ends in one set of rows. It never imports torch."""
