"""`publish` sends every event in a folder, or says which files and rows it did not."""

from tests.support.feeds import fhir, hl7
from tests.support.processes import run


def test_publish_accounts_for_every_file_and_row(cluster, tmp_path):
    stack = cluster()
    (export := tmp_path / "export").mkdir()
    fhir.write(export / "events.ndjson", fhir.admitted(1))
    (export / "messages.txt").write_text(hl7.adt("A01", 0) + hl7.adt("A03", 1))
    (export / "labs.txt").write_text("patient\ttime\tvariable\tvalue\np\t2024-03-01T01:00Z\tlactate\t2\n")
    (export / "README.md").write_text("An export.\n")
    published = stack.run("publish", export)
    assert (published["files"], published["events"]) == (4, len(fhir.admitted(1)) + 3)
    assert list(published["skipped_files"].values()) == [[str(export / "README.md")]]

    (export / "book.xlsx").write_bytes(b"PK\x03\x04")
    (export / "sheet.csv").write_text("patient,time,heart_rate,spo2\np,2024-03-01T01:00Z,95\n")
    stderr = run("publish", export, ok=False, **stack.env).stderr
    assert [
        text for text in ("README.md", "book.xlsx", "sheet.csv:2", "2 could not be read") if text not in stderr
    ] == []
