"""KDIGO's creatinine criteria for acute kidney injury, in exact decimals and with none of the product's code."""

from decimal import Decimal
from math import inf, isnan


def onset_hour(rows):
    """Return the hour in the ICU at which a PhysioNet 2019 stay's rows first meet the criteria, or infinity.

    They are a rise of 0.3 mg/dL within 48 hours, or to 1.5 times an earlier value within 7 days.
    """
    results = [(row["ICULOS"], Decimal(str(row["Creatinine"]))) for row in rows if not isnan(row["Creatinine"])]
    plausible = [(hour, value) for hour, value in results if Decimal("0.05") <= value <= 50]
    for position, (hour, value) in enumerate(plausible):
        for earlier_hour, earlier_value in plausible[:position]:
            has_absolute_rise = hour - earlier_hour <= 48 and value - earlier_value >= Decimal("0.3")
            has_relative_rise = hour - earlier_hour <= 7 * 24 and value >= earlier_value * Decimal("1.5")
            if has_absolute_rise or has_relative_rise:
                return hour
    return inf
