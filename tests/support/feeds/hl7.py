"""Builds small HL7 v2 messages, and sends them over MLLP.

Times are hours from `fhir.ORIGIN`, and `who` is a patient's id. A keyword argument such as `f3` sets that field.
"""

import socket
from itertools import count

from tests.support.feeds.fhir import CODES, at
from wardcast.records.times import to_datetime

_FRAME_START = b"\x0b"
_FRAME_END = b"\x1c\r"
_serial_numbers = count(1)  # for control ids and order numbers


def time(hours):
    """Return a time as HL7 v2 writes it, in UTC, or an empty field for None."""
    return "" if hours is None else f"{to_datetime(at(hours)):%Y%m%d%H%M%S}+0000"


def segment(name, **fields):
    """Return a segment with some fields filled in.

    >>> segment("PID", f3="7")
    'PID|||7'
    """
    values = {int(key.removeprefix("f")): str(value) for key, value in fields.items()}
    last_field = max(values, default=0)
    return "|".join([name, *(values.get(number, "") for number in range(1, last_field + 1))])


def message(kind, sent, *segments):
    """Return a message of a `kind` such as ADT^A01, with a new control id. `sent` is MSH-7, already as text."""
    header = f"MSH|^~\\&|EHR|GENERAL|WARDCAST|GENERAL|{sent}||{kind}|m{next(_serial_numbers)}|P|2.5.1"
    return "\r".join([header, *segments]) + "\r"


def pid(who="p", born="19540101", **fields):
    """Return the PID segment of a female patient whose record number is `who`."""
    defaults = {"f3": f"{who}^^^GENERAL^MR", "f7": born, "f8": "F"}
    return segment("PID", **defaults | fields)


def adt(trigger, hours, place="ICU^1^A", who="p", visit="v1", sent=None, more=(), person=None, **fields):
    """Return an inpatient's ADT message for a `trigger` such as A01, which happened at `hours`.

    `person` replaces the PID segment, `fields` are those of PV1, and `more` holds segments to put after it.
    """
    sent_time = time(hours if sent is None else sent)
    evn = segment("EVN", f2=sent_time, f6=time(hours))
    pv1 = segment("PV1", **{"f2": "I", "f3": place, "f19": visit} | fields)
    return message(f"ADT^{trigger}", sent_time, evn, person or pid(who), pv1, *more)


def obx(variable, value, hours, status="F", **fields):
    """Return the OBX segment of a numeric result, for one of the variables in `fhir.CODES`."""
    code, unit = CODES[variable]
    defaults = {"f2": "NM", "f3": f"{code}^{variable}^LN", "f5": value, "f6": unit, "f11": status, "f14": time(hours)}
    return segment("OBX", **defaults | fields)


def oru(*results, order=None, who="p", sent=1, issued=None, person=None):
    """Return a message with some OBX segments under one `order` number, which by default is new."""
    if order is None:
        order = f"o{next(_serial_numbers)}"
    obr = segment("OBR", f3=order, f22=time(issued))
    return message("ORU^R01", time(sent), person or pid(who), obr, *results)


def merge(old, new, hours, trigger="A40"):
    """Return a message that merges the patient `old` into the patient `new`."""
    return message(f"ADT^{trigger}", time(hours), pid(new), f"MRG|{old}^^^GENERAL^MR")


def send(port, *messages):
    """Send messages over one MLLP connection on loopback. Return each ACK as {segment name: its fields}."""
    acks = []
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        for text in messages:
            frame = _FRAME_START + text.encode() + _FRAME_END
            connection.sendall(frame[:9])  # in two pieces, which the listener must join
            connection.sendall(frame[9:])
            segments = _receive_frame(connection).splitlines()
            acks.append({line[:3]: line.split("|") for line in segments})
    return acks


def _receive_frame(connection):
    frame = b""
    while not frame.endswith(_FRAME_END):
        received = connection.recv(4096)
        assert received, "the listener closed the connection"
        frame += received
    return frame[len(_FRAME_START) : -len(_FRAME_END)].decode()
