"""Users' tables and images, read as they were saved.

A table is read in three steps. `finder` turns a file into a `Table`. `runs` finds the table's form
(`wide`, `long` or `linked`, once `sweeps` has made columns of any `name=value` text), and that
form's module gives the `Runs`. `assembly` then picks the parameters and makes the `Dataset`.
"""
