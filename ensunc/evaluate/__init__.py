"""The numbers that say how good a score is: AUC, intervals, ranking, calibration and budgets."""
