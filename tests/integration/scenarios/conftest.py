"""Fixtures that run each patient's story on every ICU model, in both feed formats and at two rates of charting."""

import pytest

from tests.support.scenarios.bedside import Bed
from tests.support.scenarios.feeds import Fhir, Hl7
from wardcast import shipped


@pytest.fixture(params=[name for name in shipped.list_model_names() if name.startswith("icu-")])
def run(request, pipeline):
    """Return a pipeline for each shipped ICU model, with learning turned off."""
    return pipeline(request.param, frozen=True)


@pytest.fixture(params=[Fhir(), Hl7()], ids=["fhir", "hl7"])
def feed(request):
    """Return the writer of each feed format."""
    return request.param


@pytest.fixture(params=[60, 1], ids=["hourly", "by the minute"])
def bed(request, run, feed):
    """Return a patient who is not yet admitted, and whose vital signs are charted at each rate."""
    return Bed(run, feed, every=request.param)
