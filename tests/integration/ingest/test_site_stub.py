"""The site file that `check` writes: it changes nothing as it is, and enabling a line takes nothing away."""

import pytest

from tests.support.feeds import hl7
from tests.support.reading import checked, layout, site
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, read_site

LOCAL = site(
    time_zone="Europe/Paris",
    patients={"identifier": "GENERAL", "prefix": ""},
    codes={"creatinine": {"code": "LAB|CREA", "unit": "umol/L"}},
    units={"millimolar": "mmol/L"},
    locations={"icu_stay": ["Unit 9"]},
    categories={"icu_unit": {"medical": "Unit 9"}},
)


@pytest.fixture
def feed(tmp_path):
    messages = [
        *(hl7.adt("A01", 0, unit, who=f"p{n}") for n, unit in enumerate(["MICU", "SICU", "4 East", "Unit 9"])),
        hl7.oru(hl7.obx("lactate", 90, 1, f3="CREA^^LAB", f6="")),
        hl7.oru(hl7.obx("lactate", 2, 1, f6="millimolar")),
        hl7.oru(hl7.obx("lactate", 0.2, 2, f6="g/m3")),
    ]
    (tmp_path / "feed.hl7").write_text("".join(messages))
    return tmp_path / "feed.hl7"


def with_stub(feed, text, model="icu-sepsis"):
    feed.with_name("site.yaml").write_text(text)
    return checked(feed, model=model, local=read_site(feed.with_name("site.yaml"), layout(model).spec))


def enabled(stub, line):
    assert f"# {line}" in stub
    return stub.replace(f"# {line}", line)


@pytest.mark.parametrize("local", [DEFAULT_SITE, LOCAL, site(locations={"icu_stay": []})])
def test_a_stub_reads_as_the_site_file_that_it_was_made_with(feed, local):
    before = checked(feed, local=local)
    assert with_stub(feed, before["site_stub"]) == before


@pytest.mark.parametrize("local", [DEFAULT_SITE, LOCAL])
def test_enabling_a_location_adds_its_episodes(feed, local):
    before = checked(feed, local=local)
    after = with_stub(feed, enabled(before["site_stub"], '  - "4 East"'))
    assert after["episodes"] == before["episodes"] + 1 > 1


@pytest.mark.parametrize("local", [DEFAULT_SITE, LOCAL])
def test_no_line_of_a_stub_takes_anything_away_when_it_is_enabled(feed, local):
    before = checked(feed, local=local)
    lines = [line.partition("# ")[2] for line in before["site_stub"].splitlines() if line.lstrip().startswith("#")]
    settings = [line for line in lines if line.startswith(('  - "', '"', "time_zone", "creatinine", "heart_rate"))]
    assert len(settings) >= 3
    for line in settings:
        after = with_stub(feed, enabled(before["site_stub"], line))
        assert after["episodes"] >= before["episodes"], line
        assert all(after["found"][name] >= count for name, count in before["found"].items()), line
        assert 0.2 not in [fact["value"] for fact in after["facts"]], line  # g/m3 is no spelling of mmol/L


def test_an_unknown_category_is_listed_to_be_filled_in(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("patient,time,variable,value\np,2025-03-04,stage,advanced\nq,2025-03-04,stage,late")
    before = checked(table, model="oncology")
    assert before["unknown_categories"] == [{"variable": "stage", "text": "advanced", "count": 1}]
    filled = before["site_stub"].replace('# "late": []', '"late": [advanced]')
    assert with_stub(table, filled, "oncology")["found"] == {"stage": 2}
