"""Looks through every table of a store, to show that erasure and retention leave nothing behind."""

from sqlalchemy import func, select

from wardcast.store.tables import key_pages, metadata


def tables_naming(store, *texts):
    """Return the names of the tables in which some cell, text or binary, holds any of the `texts`."""

    def holds_a_text(cell):
        content = cell if isinstance(cell, bytes) else str(cell).encode()
        return any(text.encode() in content for text in texts)

    table_names = set()
    with store.read() as connection:
        for table in metadata.sorted_tables:
            rows = connection.execute(select(table)).all()
            if any(holds_a_text(cell) for row in rows for cell in row):
                table_names.add(table.name)
    return table_names


def sizes(store):
    """Return each table's number of rows, by its name. Each key that has moved to a run still counts in `resources`."""
    with store.read() as connection:
        row_counts = {
            table.name: connection.scalar(select(func.count()).select_from(table)) for table in metadata.sorted_tables
        }
        row_counts["resources"] += sum(len(page) // 16 for page in connection.scalars(select(key_pages.c.content)))
    return row_counts
