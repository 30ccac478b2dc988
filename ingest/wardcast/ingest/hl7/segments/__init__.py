"""Reads each kind of HL7 v2 segment, and adds the resources that it gives to the message's `Hl7MessageContext`."""
