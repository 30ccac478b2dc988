"""How a message's bytes become segments, fields and text."""

import pytest

from tests.support.feeds.hl7 import adt, message, obx, oru, pid, segment, time
from tests.support.reading import Read, checked, site


def creatinine(unit):
    return oru(obx("lactate", 88.42, 1, f3="14682-9^^LN", f6=unit))


def declaring(character_set, text):
    return text.replace("|2.5.1", f"|2.5.1||||||{character_set}")


@pytest.mark.parametrize(
    ("character_set", "unit"),
    [("8859/1", r"\XB5\mol/L"), ("UNICODE UTF-8", r"\XC2B5\mol/L"), ("", r"\Xb5\mol/L"), ("", "\\H\\umol/L\\N\\")],
)
def test_escape_sequences_are_decoded(character_set, unit):
    assert Read(declaring(character_set, creatinine(unit))).values("creatinine") == [(1, 1)]


def test_an_escaped_delimiter_does_not_split_a_location_or_a_number():
    assert Read(adt("A01", 0, r"Burns \T\ Trauma Intensive Care Unit^1")).stays() == [(0, None)]
    visits = [adt("A01", 0, visit=r"7\T\1"), adt("A03", 5, "4W", visit=r"7\T\2")]
    assert Read(*visits).stays() == [(0, None)]


@pytest.mark.parametrize(
    ("character_set", "codec", "name"),
    [
        ("BIG-5", "big5", "四"),
        ("GB 18030-2000", "gb18030", "億"),
        ("~ISO IR87", "iso2022_jp", "日"),
        ("Shift_JIS", "shift_jis", "ポ"),
    ],
)
def test_half_of_a_character_is_no_separator(character_set, codec, name):
    assert b"|" in name.encode(codec)
    event = declaring(character_set, adt("A01", 0, person=pid(f5=name))).replace("|EHR|", f"|{name}|")
    assert Read(event.encode(codec)).patients == Read(adt("A01", 0)).patients


def test_a_name_that_shifts_the_fields_is_refused():
    [reason] = Read(adt("A01", 0, person=pid(f5="四")).encode("big5")).refused
    assert "MSH-18" in reason


@pytest.mark.parametrize("end", ["\r", "\r\n", "\n"])
@pytest.mark.parametrize("text", ["Adult 0-2\nChild 0-3", "0-2\r\n\r\nfasting", "0-2\n  see note"])
def test_a_line_break_in_a_field_does_not_lose_the_fields_after_it(tmp_path, end, text):
    first = oru(obx("lactate", 9, 1), obx("wbc", 8, 1), order="7", sent=2)
    withdrawal = oru(obx("lactate", 9, 1, "W", f7="TEXT"), order="7", sent=3)
    path = tmp_path / "feed.hl7"
    path.write_bytes((first + withdrawal).replace("\r", end).replace("TEXT", text).encode())
    result = checked(path)
    assert ([fact["variable"] for fact in result["facts"]], result["refused"]) == (["wbc"], [])


def test_text_after_a_line_feed_may_look_like_a_segments_name():
    first = oru(obx("lactate", 9, 1), order="7", sent=2)
    assert Read(first, oru(obx("lactate", 9, 1, "W", f7="POS\nNEG"), order="7", sent=3)).values("lactate") == []


def test_segments_may_end_in_different_ways_and_a_log_may_have_remarks_between_messages(tmp_path):
    mixed = oru(obx("lactate", 2, 1), obx("wbc", 9, 1)).replace("\rOBX", "\nOBX")
    path = tmp_path / "feed.hl7"
    path.write_bytes(f"{mixed}--- received at 10:00 ---\r{oru(obx('wbc', 7, 2))}".encode())
    result = checked(path)
    assert ([fact["value"] for fact in result["facts"]], result["refused"]) == ([2, 9, 7], [])


def test_add_continues_the_segment_before_it():
    before, after = obx("lactate", 12.5, 1).split("2.5|")
    assert Read(oru(before, "ADD|2.", f"ADD|5|{after}")).values("lactate") == [(1, 12.5)]


def test_a_segment_that_is_split_between_messages_is_refused_and_the_rest_is_read():
    cut = segment("OBX", f2="NM", f3="2524-7^^LN", f5="1")
    read = Read(message("ORU^R01", time(1), pid(), segment("OBR", f7=time(1)), obx("wbc", 9, 1), cut, "ADD", "DSC|k1"))
    assert "split between messages" in read.refused[0]
    assert {fact.variable for fact in read.patients["p"]} == {"sex", "birth_date", "wbc"}
    [reason] = Read(message("ORU^R01", time(1), "ADD|2.5|mmol/L").replace("2.5.1", "2.5.1||k1")).refused
    assert "MSH-14" in reason


@pytest.mark.parametrize("processing_id", ["T", "D", "T^T"])
def test_a_training_message_is_counted_and_gives_no_facts_unless_the_site_asks(processing_id):
    event = adt("A01", 0).replace("|P|", f"|{processing_id}|")
    read = Read(event)
    [reason] = read.ignored
    assert read.patients == {} and "MSH-11" in reason
    assert Read(event, local=site(processing_ids=["P", "T", "D"])).stays() == [(0, None)]


def test_an_unknown_processing_id_is_refused():
    [reason] = Read(adt("A01", 0).replace("|P|", "|Q|")).refused
    assert "processing_ids" in reason
