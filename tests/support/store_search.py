"""Looks for a text in every cell of a store."""

from sqlalchemy import func, select

from wardcast.store.tables import metadata


def tables_naming(store, *texts):
    with store.read() as connection:
        return {
            table.name
            for table in metadata.sorted_tables
            for row in connection.execute(select(table))
            for cell in row
            if any(text.encode() in (cell if isinstance(cell, bytes) else str(cell).encode()) for text in texts)
        }


def sizes(store):
    with store.read() as connection:
        return {one.name: connection.scalar(select(func.count()).select_from(one)) for one in metadata.sorted_tables}
