"""Where the events in a stream of bytes start and end."""

from io import BytesIO

from wardcast.ingest.event_splitting import split_stream

PATIENT = b'{"resourceType": "Patient", "id": "p"}'


def split(data):
    return [(event.where, event.body) for event in split_stream(BytesIO(data), data, "feed")]


def test_ndjson_gives_an_event_for_each_line_that_is_not_blank():
    assert split(PATIENT + b"\n\n" + PATIENT) == [("feed:1", PATIENT + b"\n"), ("feed:3", PATIENT)]


def test_a_damaged_first_line_does_not_hide_that_it_is_ndjson():
    assert [where for where, _ in split(b'{"resourceTy\n' + PATIENT + b"\n" + PATIENT)] == [
        "feed:1",
        "feed:2",
        "feed:3",
    ]


def test_an_array_with_a_resource_on_each_line_is_one_event():
    array = b"[\n" + PATIENT + b",\n" + PATIENT + b"\n]"
    assert split(array) == [("feed", array)]


def test_an_hl7_batch_gives_its_messages_without_its_header_and_trailer():
    batch = b"BHS|^~\\&\rMSH|^~\\&|A\rPID|1\rMSH|^~\\&|B\rBTS|2\r"
    assert split(batch) == [("feed message 1", b"MSH|^~\\&|A\rPID|1\r"), ("feed message 2", b"MSH|^~\\&|B\r")]


def test_utf16_is_refused_with_the_cure():
    data = PATIENT.decode().encode("utf-16")
    [dead_letter] = split_stream(BytesIO(data), data, "feed")
    assert "--encoding utf-16" in dead_letter.refusals[0].reason
