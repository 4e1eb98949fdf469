"""Choose the one ensemble of a study that is to be exported, and the rule by which it refers."""

from dataclasses import dataclass

from ensunc.data.findings import UNNAMED, choose_finding
from ensunc.errors import require_one_of
from ensunc.export.files import ReferralRule
from ensunc.hints import MeasureOrPairs
from ensunc.models.predictor import Predictor
from ensunc.referral.rate import rate_cutoff
from ensunc.referral.request import Amount, Request, parse_amount
from ensunc.runs.folder import RunFolder
from ensunc.study import reference
from ensunc.study.prepared import PreparedStudy


@dataclass(frozen=True)
class ChosenEnsemble:
    finding: str
    method: str
    folder: RunFolder
    predictor: Predictor

    @property
    def measure(self) -> MeasureOrPairs:
        return reference.default_measure(self.folder) or self.predictor.settings.measure


def referral_rule(folder: RunFolder, method: str, rate: Amount) -> ReferralRule:
    """The threshold is the one that `Study.refer` applies to new, unread cases."""
    share, measure = parse_amount(None, rate), reference.default_measure(folder)
    cases = reference.untrained_cases(folder, method, for_new_cases=True)
    threshold = rate_cutoff({UNNAMED: Request(cases, None, cases, measure, None)}, share)
    return ReferralRule(measure or folder.plan.settings.measure, share, threshold)


def choose_ensemble(
    study: PreparedStudy, method: str | None, finding: str | None
) -> ChosenEnsemble:
    study.folder.require_finished()
    name = choose_finding(study.folder.findings, finding)
    folder = study.folder.findings[name]
    if method is not None:
        require_one_of("method", method, folder.plan.methods)
    method = reference.choose_method(folder, method, read=False)
    return ChosenEnsemble(name, method, folder, study.load_predictors(name, [method])[method])
