"""Each module here does one task, and `main_loop` calls it.

A task on a case returns rows. They need only the columns that the job and the slot do not already give.
"""
