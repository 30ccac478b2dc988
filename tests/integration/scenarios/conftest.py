import pytest

from tests.support.scenarios.bedside import Bed
from tests.support.scenarios.feeds import Fhir, Hl7
from wardcast import shipped


@pytest.fixture(params=[name for name in shipped.list_model_names() if name.startswith("icu-")])
def run(request, pipeline):
    """Each shipped ICU model, frozen."""
    return pipeline(request.param, frozen=True)


@pytest.fixture(params=[Fhir(), Hl7()], ids=["fhir", "hl7"])
def feed(request):
    return request.param


@pytest.fixture(params=[60, 1], ids=["hourly", "by the minute"])
def bed(request, run, feed):
    return Bed(run, feed, request.param)
