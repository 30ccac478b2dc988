"""Reading and writing Kafka, for when the services run as separate processes.

    events topic -> ingest workers -> facts topic -> updater workers -> the store

An *event* is a FHIR or HL7 v2 message as it was sent, and a *fact* is one value read from it. A worker's offsets are
kept in the store and not in Kafka, so they commit in the same transaction as its work.

To follow a message in, read `worker`, `faust_app`, `fetcher` and `batches`. To follow one out, read `publisher`,
`bulk_publisher` and `fact_messages`. `connection` and `topics` set things up, and `recovery` mends offsets that no
longer fit the topics.
"""
