"""Recognises an *echo*: a risk that Wardcast wrote to the chart, and that a feed or an export has brought back.

A model that read its own output would learn to predict itself, so an echo gives no facts, whatever the site file binds
its code to. It is known by any mark that Wardcast put on it or, since an EHR may strip those, by the hospital's code.
"""

from collections import defaultdict
from functools import lru_cache

from wardcast.ingest.fhir.elements import CodeableConcept
from wardcast.ingest.mapping.codes import CODE_SYSTEM_PATTERNS, CodeMapper, normalise_system
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.records import own_output
from wardcast.service.write_back_schema import WriteBackSection, split_code

ECHO_REASON = "a risk that Wardcast itself wrote to the chart"
"""The reason for which an echo is ignored."""
_UNITS_OF_A_RISK = ("", "%", "percent")


class EchoDetector:
    """Knows one site's echoes. `has_own_code(concept, unit)` says whether a result's code makes it one."""

    def __init__(self, write_back: WriteBackSection, codes: CodeMapper, survey: MappingSurvey | None) -> None:
        self._codes = codes
        self._survey = survey
        self._systems_by_code = defaultdict[str, set[str | None]](set)
        for score in write_back.scores:
            for system, code in map(split_code, score.all_codes):
                self._systems_by_code[code.casefold()].add(normalise_system(system))
        self.has_own_code = lru_cache(maxsize=4096)(self._has_own_code)

    def may_have_own_code(self, text: str) -> bool:
        """Return whether a coded HL7 v2 field, not yet split, holds a risk's code or mark anywhere. This is quick."""
        if own_output.HL7_SYSTEM in text:
            return True
        return bool(self._systems_by_code) and any(map(text.casefold().__contains__, self._systems_by_code))

    def count(self) -> None:
        """Add to the survey's count of echoes, which also has those that come among other results."""
        if self._survey:
            self._survey.echo_count += 1

    def _has_own_code(self, concept: CodeableConcept | None, unit: str | None) -> bool:
        """Match a code in its own system, and in any other local one, since each interface names that system its way.

        In another system, a result only happens to have the same number if its unit is not %, or if the model reads one
        of its codes under that code's own system.
        """
        codings = concept.coding if concept else ()
        is_known_result = any(self._codes.is_bound_with_its_system(coding.system, coding.code) for coding in codings)
        may_be_a_risk = not is_known_result and (unit or "").strip().casefold() in _UNITS_OF_A_RISK
        for coding in codings:
            if coding.system in (own_output.FHIR_SYSTEM, own_output.HL7_SYSTEM):
                return True
            if own_systems := self._systems_by_code.get((coding.code or "").strip().casefold()):
                system = normalise_system(coding.system)
                if system in own_systems or (may_be_a_risk and system not in CODE_SYSTEM_PATTERNS):
                    return True
        return False
