"""The ways in which senders spell a unit. What it converts to depends on the analyte, so that is in the model file."""

import re
import unicodedata

_ANNOTATION = re.compile(r"\{[^{}]*\}")
_RATE = re.compile(r"(?:1|b|br|beats?|breaths?|insp|resps?)?(?:/|per)min(?:ute)?")
_COUNT = re.compile(r"[x*\u00d7]?10(?:[*^e]|\*\*|~)?\(?(3|6|9|12)\)?(?:cells)?/(ul|mcl|mm3|cumm|l)")
# An export that has lost its degree signs writes "?C".
_SAME = {
    "/min": "bpm min-1 count/min mdc_dim_per_min mdc_dim_beat_per_min mdc_dim_puls_per_min mdc_dim_resp_per_min",
    "mm[hg]": "mmhg millimeterofmercury millimetersofmercury millimetermercurycolumn torr mdc_dim_mmhg",
    "cel": "c °c ?c degc deg.c degreec degreesc celsius degreecelsius degreescelsius mdc_dim_degc",
    "[degf]": "f °f ?f degf deg.f degreef degreesf fahrenheit degreefahrenheit degreesfahrenheit mdc_dim_fahr",
    "kpa": "kilopascal mdc_dim_kilo_pascal",
    "%": "percent pct %o2 mdc_dim_percent",
    "1": "score ratio fraction",
    "[ph]": "ph phunits",
    "10*9/l": "k/ul k/mcl k/mm3 k/cumm thou/ul thou/mcl thousand/ul /nl giga/l giga.l-1 gpt/l",
    "10*12/l": "m/ul tera/l tera.l-1",
    "/ul": "1/ul cells/ul /mm3 cells/mm3 /cumm",
    "mmol/l": "mmoll",
    "umol/l": "umoll micromol/l mcmol/l",
    "ug/l": "mcg/l",
    "u/l": "iu/l [iu]/l unit/l units/l",
    "u/ml": "unit/ml units/ml",
    "iu/ml": "[iu]/ml",
    "kiu/l": "k[iu]/l",
    "kg/m2": "kg/m^2",
    "s": "sec secs second seconds",
}
_SPELLINGS = {spelling: unit for unit, spellings in _SAME.items() for spelling in spellings.split()}


def normalise_unit(unit: str) -> str:
    """Return one spelling for all that mean the same.

    >>> normalise_unit("x10^9/L"), normalise_unit("10*3/µL"), normalise_unit("{Beats} / minute"), normalise_unit("{score}")
    ('10*9/l', '10*9/l', '/min', '1')
    """
    text = "".join(unicodedata.normalize("NFKC", unit[:200].replace("º", "°")).split()).casefold().replace("μ", "u")
    text = _ANNOTATION.sub("", text) or ("1" if text else "")
    if count := _COUNT.fullmatch(text):
        return f"10*{int(count[1]) + (0 if count[2] == 'l' else 6)}/l"
    return "/min" if _RATE.fullmatch(text) else _SPELLINGS.get(text, text)
