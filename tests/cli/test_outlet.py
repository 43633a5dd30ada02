import os

from packtrain.cli.outlet import MOST_UNREAD_BYTES, Outlet


def test_a_services_unread_output_is_bounded_and_keeps_to_whole_lines():
    reader, writer = os.pipe()
    outlet, line = Outlet(writer), "x" * 999 + "\n"
    outlet.is_bounded = True
    for _ in range(5 * MOST_UNREAD_BYTES // len(line)):
        outlet.text.write(line)
    outlet.is_bounded = False
    outlet.text.write("end\n")
    with os.fdopen(reader, encoding="utf-8") as reading:
        lines = list(iter(reading.readline, "end\n"))
    outlet.wait_until_written(None)
    os.close(writer)
    assert set(lines) == {line}
    assert MOST_UNREAD_BYTES < len(lines) * len(line) < 3 * MOST_UNREAD_BYTES
