"""KDIGO's creatinine criteria on the challenge's own rows, in exact decimals and with none of the product's code."""

from decimal import Decimal
from math import inf, isnan


def onset_hour(rows):
    """Return the ICULOS of the first row that meets them, or infinity."""
    values = [(row["ICULOS"], Decimal(str(row["Creatinine"]))) for row in rows if not isnan(row["Creatinine"])]
    values = [(hour, value) for hour, value in values if Decimal("0.05") <= value <= 50]
    for i, (hour, value) in enumerate(values):
        for then, earlier in values[:i]:
            if (hour - then <= 48 and value - earlier >= Decimal("0.3")) or (
                hour - then <= 168 and value >= earlier * Decimal("1.5")
            ):
                return hour
    return inf
