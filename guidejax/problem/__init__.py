"""What the user states: the runs, the design space, and what a design must do.

- The runs: `dataset` and `responses`. What is inferred from them: `roles`, `result_columns`,
  `replicates`, `inference` and `relations`.
- The space: `space`, over `domain`, `parameters`, `constraints` and `prior`. Its form for compiled
  code: `region`, `chart`, `alternatives`, `equalities` and `draws`.
- What is wanted: `target`, `spec` and `scatter`. In the terms of one model: `band`, `off_grid`,
  `checklist` and `formulas`. Text is checked by `language` and `formula_checker`.

A design is a table to the user, and a vector of numbers on the host. Compiled code has it as
offsets, which are that vector less the space's origin. CONTRIBUTING.md lists its other forms.
"""
