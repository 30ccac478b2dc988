"""Walks HL7's tables of trigger events (0003) and message types (0076), as of version 2.8.2."""

import re
from pathlib import Path

import pytest

from tests.support.feeds.hl7 import adt, message, obx, pid, segment, time
from tests.support.reading import Read

ADT_EVENTS = [f"A{number:02}" for number in (*range(1, 56), 60, 61, 62)]
MESSAGE_TYPES = """
    ACK ADR BAR BPS BRP BRT BTS CCF CCI CCM CCQ CCU CQU CRM CSU DBC DBU DEL DEO DER DFT DOC DPR DRC DSR EAC EAN EAR EHC
    ESR ESU INR INU LSR LSU MDM MFD MFK MFN MFQ MFR NMD NMQ NMR OMB OMD OMG OMI OML OMN OMP OMQ OMS OPL OPR OPU ORA ORB
    ORD ORF ORG ORI ORL ORM ORN ORP ORR ORS ORU ORX OSM OSQ OSR OSU OUL PEX PGL PIN PMU PPG PPP PPR PPT PPV PRR PTR QBP
    QCK QCN QRY QSB QSX QVR RAR RAS RCI RCL RDE RDR RDS RDY REF RER RGR RGV ROR RPA RPI RPL RPR RQA RQC RQI RQP RRA RRD
    RRE RRG RRI RSP RTB SCN SDN SDR SIU SLN SLR SMD SQM SQR SRM SRR SSR SSU STC STI SUR TBR TCR TCU UDM VXQ VXR VXU VXX
""".split()  # noqa: SIM905
RESULT_EVENTS = ["ORU^R01", *(f"OUL^R2{n}" for n in range(1, 5)), "OPU^R25", *(f"ORU^R{n}" for n in (30, 31, 32, 40))]
MANUAL = (Path(__file__).parents[4] / "docs" / "integrating" / "hl7v2.md").read_text()
NO_BEARING = set(re.findall(r"\b[A-Z][A-Z\d]{2}\b", MANUAL.partition("## No bearing on a risk")[2]))


def test_the_manual_lists_every_event_and_type():
    assert [name for name in (*ADT_EVENTS, *MESSAGE_TYPES) if not re.search(rf"\b{name}\b", MANUAL)] == []


@pytest.mark.parametrize("trigger", ADT_EVENTS)
def test_an_adt_event_is_applied_refused_or_listed_as_having_no_bearing(trigger):
    """The event names another place, time, birth date, record and visit, so it has something to change."""
    history = [adt("A01", 0), adt("A02", 2, "4W"), adt("A03", 4, "4W")]
    history += [adt("A01", 0, who="q", visit="v0", person=pid("q", f18="a0"))]
    merge = segment("MRG", f1="q^^^GENERAL^MR", f3="a0", f5="v0")
    event = adt(trigger, 3, "MICU", sent=5, person=pid(born="19600101", f18="a1"), more=[merge], f44=time(-1))
    before = Read(*history)
    after = Read(*history, event)
    if trigger in NO_BEARING:
        assert after.patients == before.patients and not after.refused and sum(after.ignored.values()) == 1
        return
    without_births = [
        {(who, fact) for who, facts in read.patients.items() for fact in facts if fact.variable != "birth_date"}
        for read in (before, after)
    ]
    if trigger in ("A05", "A28", "A31"):
        assert after.values("birth_date") != before.values("birth_date") and without_births[0] == without_births[1]
    else:
        assert after.refused or without_births[0] != without_births[1]


@pytest.mark.parametrize("kind", [*(f"ADT^{event}" for event in ADT_EVENTS), *MESSAGE_TYPES, "ADT^Z99", "ZZZ^Z01"])
def test_a_result_is_read_or_refused_whatever_message_carries_it(kind):
    read = Read(message(kind, time(1), pid(), obx("lactate", 4, 1)))
    assert read.refused or read.values("lactate") == [(1, 4)]


@pytest.mark.parametrize("kind", RESULT_EVENTS)
def test_every_event_for_results_is_read(kind):
    event = message(kind, time(1), pid(), segment("OBR", f7=time(1)), obx("lactate", 4, None))
    assert Read(event).values("lactate") == [(1, 4)]


def test_a_type_with_no_bearing_is_counted_and_not_refused():
    events = [message(kind, time(1), pid(), "PV1|1|I|ICU") for kind in MESSAGE_TYPES if kind in NO_BEARING]
    read = Read(*events)
    assert (read.patients, read.refused, sum(read.ignored.values())) == ({}, [], len(events)) and len(events) > 90


@pytest.mark.parametrize("kind", ["ADT^Z99", "ADT", "ZAD^Z01"])
def test_an_unknown_event_with_a_visit_is_refused(kind):
    [reason] = Read(message(kind, time(1), pid(), "PV1|1|I|ICU")).refused
    assert "HL7 does not define" in reason


def test_a_type_and_event_may_be_joined():
    assert Read(adt("A01", 0).replace("ADT^A01", "ADT_A01")).stays() == [(0, None)]
