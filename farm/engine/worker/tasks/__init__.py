"""One module per task, each with `run(job, task, context)`, which returns the job's rows.

A row needs only the columns that the job and the slot do not already give. An exception becomes one row.
"""
