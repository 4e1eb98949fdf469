"""How good a score is: AUC, intervals, ranking, calibration and budgets."""
