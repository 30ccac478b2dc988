"""Turns the events that a hospital sends (FHIR, HL7 v2 and tables) into facts about the model's variables.

Start at `event_reader.EventReader`, which reads one event of any format. A *fact* is one value, such as a heart rate,
with when it was true and when it became known. Around the reader:

- `event_decoder` parses an event once for all the models, and `shared_results` lets them share its translation.
- `batch_reading` reads many events at once, and the simple measurements among them as columns.
- `files` and `transport` bring the events: from files on disk, and live over HTTP or Kafka.
- `fhir`, `hl7` and `tables` each read one format.
- `mapping` translates a site's codes, units, times and patient ids, for all three formats.
- `checks` reports on a feed before it is used, and guards against dates that are far in the future.
"""
