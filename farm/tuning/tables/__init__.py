"""Measures, after a search, a few configs of each user's implementation at many sizes.

`subjects` finds the implementations, `sizes` adds sizes that were not tuned, and `shortlist` chooses the configs.
`jobs` plans their races, `evidence` reads the rows, and `measuring` drives all of these. `winners` applies
the faults to the search's winners, and `fault_text` describes them.
"""
