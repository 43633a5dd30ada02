import functools
import io

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from packtrain.errors import ProtocolError
from packtrain.processes.channel import read_exactly
from packtrain.protocol.records import HEADER, MAX_RECORD, RecordKind, RecordReader, RecordWriter


def reader_of(data):
    return RecordReader(
        functools.partial(read_exactly, io.BytesIO(data)), lambda *reference: repr(reference).encode()
    )


@given(st.lists(st.tuples(st.binary(), st.integers(1, 5000), st.booleans())), st.integers(1, 99999))
def test_records_are_lossless(writes, read_size):
    wire = io.BytesIO()
    writer = RecordWriter(wire.write)
    for data, repeats, flush in writes:
        writer.write(data * repeats)
        if flush:
            writer.flush()
    writer.flush()
    written = b"".join(data * repeats for data, repeats, _ in writes)
    reader = reader_of(wire.getvalue())
    assert (
        reader.read(min(read_size, len(written))) + reader.read(max(0, len(written) - read_size)) == written
    )


def test_a_record_that_would_expand_past_the_limit_is_refused():
    bomb = zstandard.compress(bytes(MAX_RECORD + 1))
    with pytest.raises(ProtocolError, match="over the limit"):
        reader_of(HEADER.pack(RecordKind.COMPRESSED, len(bomb)) + bomb).read(1)
