"""Builds small HL7 v2 messages. Times are hours from the FHIR events' origin."""

import socket
from itertools import count

from tests.support.feeds.fhir import CODES, at
from wardcast.records.times import to_datetime

_numbers = count(1)


def time(hours):
    return "" if hours is None else f"{to_datetime(at(hours)):%Y%m%d%H%M%S}+0000"


def segment(name, **fields):
    """`segment("PID", f3="7")` fills PID-3."""
    filled = {int(key[1:]): str(value) for key, value in fields.items()}
    return "|".join([name, *(filled.get(i, "") for i in range(1, max(filled, default=0) + 1))])


def message(kind, sent, *segments):
    header = f"MSH|^~\\&|EHR|GENERAL|WARDCAST|GENERAL|{sent}||{kind}|m{next(_numbers)}|P|2.5.1"
    return "\r".join([header, *segments]) + "\r"


def pid(who="p", born="19540101", **more):
    return segment("PID", **{"f3": f"{who}^^^GENERAL^MR", "f7": born, "f8": "F"} | more)


def adt(trigger, hours, place="ICU^1^A", who="p", visit="v1", sent=None, more=(), person=None, **fields):
    sent = time(hours if sent is None else sent)
    pv1 = segment("PV1", **{"f2": "I", "f3": place, "f19": visit} | fields)
    return message(f"ADT^{trigger}", sent, segment("EVN", f2=sent, f6=time(hours)), person or pid(who), pv1, *more)


def obx(variable, value, hours, status="F", **more):
    code, unit = CODES[variable]
    fields = {"f2": "NM", "f3": f"{code}^{variable}^LN", "f5": value, "f6": unit, "f11": status, "f14": time(hours)}
    return segment("OBX", **fields | more)


def oru(*results, order=None, who="p", sent=1, issued=None, person=None):
    obr = segment("OBR", f3=f"o{next(_numbers)}" if order is None else order, f22=time(issued))
    return message("ORU^R01", time(sent), person or pid(who), obr, *results)


def merge(old, new, hours, trigger="A40"):
    return message(f"ADT^{trigger}", time(hours), pid(new), f"MRG|{old}^^^GENERAL^MR")


def send(port, *messages):
    """Send over one MLLP connection, each in two pieces. Return each ACK's fields by segment."""
    acks = []
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        for one in messages:
            frame, answer = b"\x0b" + one.encode() + b"\x1c\r", b""
            connection.sendall(frame[:9])
            connection.sendall(frame[9:])
            while not answer.endswith(b"\x1c\r"):
                answer += (data := connection.recv(4096))
                assert data
            acks.append({line[:3]: line.split("|") for line in answer[1:-2].decode().splitlines()})
    return acks
