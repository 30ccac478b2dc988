"""Draws JSON values to put in place of a valid event's elements, to show that no input makes a reader raise."""

from hypothesis import strategies as st

_SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8)
)
_NESTED_VALUES = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)
_AWKWARD_VALUES = [10**400, "1e999", "0001-01-01T00:00:00+14:00", "2024-02-30", "2024", "urn:uuid:", "²", "\ud800"]
"""Values that look like a number, a date or a reference, and that a careless parser fails on."""

JSON_VALUES = _NESTED_VALUES | st.sampled_from(_AWKWARD_VALUES)
