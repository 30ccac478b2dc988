"""Receives live events over HTTP and through Kafka, and passes on what is read from them.

`intake` is where every live event enters. The MLLP listener for HL7 v2, which also feeds it, is in the `hl7` package.
"""
