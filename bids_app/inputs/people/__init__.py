"""Phenotypic tables: participants' groups, demographics and scores, by person and session.

`table` reads one file, `study` joins a dataset's files, and `phenotypes` gives typed access to the
result. `columns` parses and checks one column's values, and `names` interprets a column's name.
"""
