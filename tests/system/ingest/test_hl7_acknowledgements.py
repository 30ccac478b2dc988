"""What an MLLP sender is told, by a real listener on loopback."""

import socket
from concurrent.futures import Future

import pytest

from tests.support.feeds.hl7 import adt, obx, oru
from tests.support.reading import layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.hl7.mllp_listener import MllpListener
from wardcast.ingest.transport.intake import EventIntake
from wardcast.records.times import NEVER


@pytest.fixture(scope="module")
def exchange():
    """Give a function that sends some pieces of bytes and returns the answer's segments."""

    def submit(readings):
        (queued := Future()).set_result(None)
        return queued

    def send(*pieces):
        with socket.create_connection(server.getsockname(), 60) as connection:
            for piece in pieces:
                connection.sendall(piece)
            answer = b""
            while not answer.endswith(b"\x1c\r"):
                answer += (data := connection.recv(4096))
                assert data
        return [line.split(b"|") for line in answer[1:-2].splitlines()]

    intake = EventIntake([EventReader(layout())], submit, lambda: NEVER, 10_000)
    with socket.create_server(("127.0.0.1", 0)) as server, MllpListener(intake, []).serve(server):
        yield send


def frame(text):
    return b"\x0b" + (text if isinstance(text, bytes) else text.encode()) + b"\x1c\r"


def control_id(message):
    return message.split("|")[9].encode()


GOOD = adt("A01", 0)
BAD = oru(obx("lactate", 999, 1))


def test_a_byte_order_mark_before_the_frame_is_passed_over(exchange):
    assert exchange(b"\xef\xbb", b"\xbf" + frame(GOOD))[1] == [b"MSA", b"AA", control_id(GOOD)]


@pytest.mark.parametrize(
    ("headers", "trailers", "names"),
    [
        ("", "", "MSH MSA MSH MSA ERR"),
        ("BHS|^~\\&|LAB||||||||b7\r", "BTS|2\r", "BHS MSH MSA MSH MSA ERR BTS"),
        ("FHS|^~\\&\rBHS|^~\\&|LAB||||||||b7\r", "BTS|2\rFTS|1\r", "FHS BHS MSH MSA MSH MSA ERR BTS FTS"),
    ],
)
def test_each_message_of_a_batch_is_answered_by_its_control_id(exchange, headers, trailers, names):
    answer = exchange(frame(headers + GOOD + BAD + trailers))
    assert b" ".join(fields[0] for fields in answer) == names.encode()
    verdicts = [fields[1:3] for fields in answer if fields[0] == b"MSA"]
    assert verdicts == [[b"AA", control_id(GOOD)], [b"AE", control_id(BAD)]]
    assert all((fields[4], fields[11]) == (b"LAB", b"b7") for fields in answer if fields[0] == b"BHS")


def test_a_message_that_gives_no_facts_is_accepted_with_the_reason(exchange):
    _, (_, code, _, text) = exchange(frame(GOOD.replace("|P|", "|T|")))
    assert code == b"AA" and b"training" in text


def test_the_senders_name_is_echoed_in_its_own_encoding(exchange):
    answer = exchange(frame(GOOD.replace("|EHR|", "|四|").replace("2.5.1", "2.5.1||||||BIG-5").encode("big5")))
    assert "四".encode("big5") in b"|".join(answer[0]) and answer[1] == [b"MSA", b"AA", control_id(GOOD)]
