"""Reads HL7 v2: results, admissions, transfers, discharges, merges, diagnoses and drugs. Start at `reader`.

`parser` splits a message, `message_types` says which of its segments matter, and the modules in `segments` read them.
`mllp_listener` receives messages over TCP, and `acknowledgements` writes its answers. `docs/integrating/hl7v2.md` lists
the rules.
"""
