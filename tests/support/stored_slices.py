"""Reads all of a model's stored slices as objects, so that a test can speak of one slice at a time."""

from sqlalchemy import select

from wardcast.scoring.slice_batch import SliceWidths
from wardcast.scoring.slices import list_slices
from wardcast.store.records.slice_blocks import unpack_blocks
from wardcast.store.tables import slice_blocks


def load_slices(connection, model_id):
    """Return (patient id, slice) for every slice, in order of patient and then of time."""
    block = slice_blocks.c
    query = select(block.patient, block.content).where(block.model == model_id).order_by(block.patient, block.time)
    return list_slices(unpack_blocks(connection.execute(query).all(), SliceWidths()))
