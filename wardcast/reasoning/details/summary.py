"""Words an explanation's summary: the baseline, the reasons, and the abnormal values that are not among them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import exp

from wardcast.bayes.explanation import NOTABLE_LOG_ODDS, describe_contributions, format_percent
from wardcast.phrases import join_first_few, join_phrases
from wardcast.predictors.abilities import AdditiveLogOdds
from wardcast.reasoning.details.contributions import VariableContribution
from wardcast.reasoning.details.share_groups import ShareGroup
from wardcast.reasoning.references import ReferenceStep
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import format_odds_ratio
from wardcast.spec.display import uncapitalise

_MAX_NAMED_CARE = 2
_MAX_NAMED_ABNORMAL = 3


def describe_baseline(
    subject: Subject, groups: Sequence[ShareGroup], steps: Sequence[ReferenceStep], baseline: float
) -> str:
    """Return the reference's risk with what it stands for, as in "2% with normal values and usual care"."""
    percent = format_percent(baseline)
    if isinstance(subject.predictor, AdditiveLogOdds):
        if any(share.is_uncredited for group in groups for share in group.shares):
            return f"{percent} with usual care, and normal values wherever they count"
        return f"{percent} with normal values and usual care"
    return f"a baseline of {percent}" if steps[0].nodes else f"{percent} with no findings"


def describe_reasons(
    subject: Subject,
    groups: Sequence[ShareGroup],
    contributions: Sequence[VariableContribution],
    course: VariableContribution | None,
    *,
    is_surprising: bool,
) -> str:
    """Return sentences on the patient's own state, then their care, then their treatments. Each starts with a space."""
    reasons = [course] if course else []
    care = []
    treatments = []
    for group, contribution in zip(groups, contributions, strict=True):
        # "Raised by chemotherapy" reads as an effect, which only a causal model may claim.
        if group.is_treatment and not subject.model.spec.causal:
            treatments.append(uncapitalise(contribution.text))
        elif group.kind == "care" and not group.is_treatment:
            care.append(group)
        elif group.is_worth_naming:
            reasons.append(replace(contribution, name=uncapitalise(contribution.display)))
    reasons.sort(key=lambda reason: -abs(reason.log_odds))
    phrases = [(uncapitalise(reason.text), reason) for reason in reasons]
    sentences = describe_contributions(phrases, surprising=is_surprising)
    sentences += _describe_abnormal_values(groups) + _describe_care(care)
    if treatments:
        names = join_phrases(treatments)
        sentences += f" It also counts {names}, as a sign of who gets such treatment and not as its effect."
    return sentences


def _describe_abnormal_values(groups: Sequence[ShareGroup]) -> str:
    """Return sentences on the abnormal values that do not raise the risk, so that a low risk does not hide them."""
    sentences = ""
    if uncounted := _phrase_abnormal_values([group for group in groups if group.is_abnormal_but_uncounted]):
        sentences += f" Abnormal, but not counted against the patient by this model: {uncounted}."
    if lowering := _phrase_abnormal_values([group for group in groups if group.lowers_though_abnormal]):
        sentences += (
            f" Abnormal, yet linked to a lower risk by this model: {lowering}. "
            "That is a statistical association, and is not reassurance."
        )
    return sentences


def _phrase_abnormal_values(groups: Sequence[ShareGroup]) -> str:
    """Return the groups' abnormal values in words, the most abnormal first."""
    shares = [group.abnormal for group in groups if group.abnormal]
    shares.sort(key=lambda share: share.abnormality or 0.0, reverse=True)
    return join_first_few([uncapitalise(share.text) for share in shares], _MAX_NAMED_ABNORMAL)


def _describe_care(groups: Sequence[ShareGroup]) -> str:
    """Return a sentence on the pattern of care as a whole, or nothing if that hardly matters.

    Tests that were not done are named only together, since no one of them is a reason to a clinician.
    """
    total = sum(group.log_odds for group in groups)
    if abs(total) < NOTABLE_LOG_ODDS:
        return ""
    direction = 1 if total > 0 else -1
    pulls = defaultdict[str, float](float)
    for group in groups:
        lead = group.lead
        is_absent = lead.reading.state == lead.wording.role.absent_state
        phrase = "what was not recorded" if is_absent else uncapitalise(group.text)
        pulls[phrase] += direction * group.log_odds
    notable = sorted((phrase for phrase in pulls if pulls[phrase] >= NOTABLE_LOG_ODDS), key=lambda key: -pulls[key])
    cause = f", most of all through {join_phrases(notable[:_MAX_NAMED_CARE])}" if notable else ""
    verb = "raises" if total > 0 else "lowers"
    return (
        f" Apart from the patient's state, the pattern of care {verb} it (odds {format_odds_ratio(exp(total))}){cause}."
    )
