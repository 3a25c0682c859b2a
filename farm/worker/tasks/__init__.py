"""One module per kind of job, each with `run(job, context)`, which returns the job's rows.

A row needs only the columns that the job and the slot do not already give. An exception becomes one row.
"""
