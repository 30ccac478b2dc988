"""What is done with each type of message and each trigger event: HL7's tables 0076 and 0003."""

from dataclasses import dataclass, replace

from wardcast.records.deferred_references import MovementType


@dataclass(frozen=True)
class MessageHandling:
    """How one kind of message is read. With the defaults it has no bearing on a risk."""

    segments_to_read: frozenset[str] = frozenset()  # those that give facts, or take them back
    is_patient_registry: bool = False  # its PID is news in itself, and outranks other systems' copies
    reports_results: bool = False  # its OBR says when a specimen was taken, not when one is wanted
    movement_type: MovementType | None = None
    merges_patients: bool = False
    must_reassign_visit: bool = False  # its MRG moves, merges or renumbers a visit or an account
    may_reassign_visit: bool = False  # it does that too if its MRG has an old number
    refusal_reason: str | None = None  # continues a sentence


def _each(names: str, handling: MessageHandling) -> dict[str, MessageHandling]:
    return dict.fromkeys(names.split(), handling)


def _reading(names: str) -> MessageHandling:
    return MessageHandling(frozenset(names.split()))


IRRELEVANT_MESSAGE = MessageHandling()
_CODED = _reading("OBX DG1 PR1")
_REGISTRY = replace(_CODED, is_patient_registry=True)
_MERGE = replace(_REGISTRY, merges_patients=True)
_REFILING = replace(_REGISTRY, must_reassign_visit=True)

_ADT = {
    **_each("A01 A04", replace(_REGISTRY, movement_type=MovementType.ADMIT)),
    **_each("A02 A17", replace(_REGISTRY, movement_type=MovementType.TRANSFER)),
    **_each("A06 A07", replace(_REGISTRY, movement_type=MovementType.TRANSFER, may_reassign_visit=True)),
    "A03": replace(_REGISTRY, movement_type=MovementType.DISCHARGE),
    "A08": replace(_REGISTRY, movement_type=MovementType.UPDATE),
    **_each("A11 A23", replace(_REGISTRY, movement_type=MovementType.CANCEL_ADMIT)),
    "A12": replace(_REGISTRY, movement_type=MovementType.CANCEL_TRANSFER),
    "A13": replace(_REGISTRY, movement_type=MovementType.CANCEL_DISCHARGE),
    **_each("A05 A28 A31", _REGISTRY),
    **_each("A18 A30 A34 A39 A43 A46 A47", _MERGE),
    **_each("A36 A40", replace(_MERGE, may_reassign_visit=True)),
    **_each("A35 A41 A42 A44 A45 A49 A50", _REFILING),
    "A29": MessageHandling(refusal_reason="deletes a person (A29). If their data must go, run wardcast erase."),
    # These leave the patient in the same bed under the same numbers. Only the segments that they carry count.
    **_each("A09 A10 A32 A33", _CODED),  # tracking
    **_each("A14 A15 A16 A25 A26 A27 A38", _CODED),  # plans, and their cancellations
    **_each("A21 A22 A52 A53", _CODED),  # leave of absence
    **_each("A19 A20 A24 A37 A48 A51 A54 A55 A60 A61 A62", _CODED),
}

_BY_TYPE = {
    **_each("ORU OUL OPU ORF", replace(_reading("OBX OBR ORC"), reports_results=True)),
    **_each("OML OMG OMI OPL OSU ORR ORG ORI ORL OPR", _reading("OBX OBR ORC")),
    **_each("ORM OMP", _reading("OBX OBR ORC RXO")),
    "RDE": _reading("OBX ORC RXE"),
    "RDS": _reading("OBX ORC RXD"),
    **_each("RAS VXU", _reading("OBX RXA")),
    **_each("BAR DFT", _CODED),
    "PPR": _reading("OBX PRB"),
    **_each(
        """
        ACK ADR BPS BRP BRT BTS CCF CCI CCM CCQ CCR CCU CQU CRM CSU DBC DBU DEL DEO DER DOC DPR DRC DSR EAC EAN EAR EHC
        ESR ESU INR INU LSR LSU MDM MFD MFK MFN MFQ MFR NMD NMQ NMR OMB OMD OMN OMQ OMS ORA ORB ORD ORN ORP ORS ORX OSM
        OSQ OSR PEX PGL PIN PMU PPG PPP PPT PPV PRR PTR QBP QCK QCN QRY QSB QSX QVR RAR RCI RCL RDR RDY REF RER RGR RGV
        ROR RPA RPI RPL RPR RQA RQC RQI RQP RRA RRD RRE RRG RRI RSP RTB SCN SDN SDR SIU SLN SLR SMD SQM SQR SRM SRR SSR
        SSU STC STI SUR TBR TCR TCU UDM VXQ VXR VXX
        """,
        IRRELEVANT_MESSAGE,
    ),
}


def look_up_handling(message_type: str, trigger: str) -> MessageHandling | None:
    """Return how a message is read, or None if HL7 does not define its type. Only ADT's events differ in this."""
    if message_type != "ADT":
        return _BY_TYPE.get(message_type)
    refusal = f'has the ADT event "{trigger[:10]}", which HL7 does not define. Send it as one that does, such as A08.'
    return _ADT.get(trigger) or MessageHandling(refusal_reason=refusal)
