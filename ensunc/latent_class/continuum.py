"""Two grades that are degrees of one thing, such as a finding that is absent or present.

Two classes then fit best as "plainly absent" and "anything else", which makes the finding far
commoner than any rater calls it. So it is held to its share of the readings.
"""

import numpy as np

from ensunc.latent_class.readings import Readings

# In standard errors.
_EVIDENT = 2.0


def is_matter_of_degree(readings: Readings, posterior: np.ndarray, confusion: np.ndarray) -> bool:
    """Whether the model still tells what raters say among cases of one true grade: a score test."""
    voted = readings.only(readings.has_opinion[readings.case])
    if not len(voted.case):
        return False
    opinion, belief = voted.opinion[voted.case], posterior[voted.case]
    odds = np.log(opinion[:, 1:] + 1e-6) - np.log(opinion[:, :1] + 1e-6)
    within = odds - (belief * odds).sum(0) / (belief.sum(0) + 1e-9)
    surprise = voted.grade[:, None] - confusion[voted.rater, :, 1]
    by_case = voted.of_case @ (belief * within * surprise).sum(1)
    return bool(by_case.sum() > _EVIDENT * np.sqrt(by_case @ by_case))


def share_of_readings(readings: Readings) -> float:
    """That of the second grade, with each case weighing the same."""
    read = readings.per_case > 0
    return float(np.mean(readings.votes[read, 1] / readings.per_case[read]))


def is_overcalled(readings: Readings, posterior: np.ndarray) -> bool:
    """Whether the rarer grade is commoner among the true grades than among the readings."""
    share = share_of_readings(readings)
    return bool((posterior[readings.per_case > 0, 1].mean() - share) * (0.5 - share) > 0)


def held_to_share(logs: np.ndarray, readings: Readings) -> np.ndarray:
    """What to add to these logs (case, grade) for the posterior to have the readings' shares."""
    from scipy.optimize import brentq
    from scipy.special import expit

    odds, share = (logs[:, 1] - logs[:, 0])[readings.per_case > 0], share_of_readings(readings)
    reach = np.abs(odds).max() + 40
    return np.array(
        [0, brentq(lambda shift: expit(odds + shift).mean() - share, -reach, reach, xtol=1e-4)]
    )
