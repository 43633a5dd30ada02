"""`doctor --full` when it cannot get to its end. The window's test takes it all the way."""

import signal
import sys

import psutil
import pytest

from packtrain.errors import INTERRUPTED
from tests.support.computers import is_running
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")


@pytest.mark.parametrize("ending", [signal.SIGINT, 9], ids=["Ctrl-C", "killed"])
def test_it_leaves_only_a_report_of_how_far_it_got(computer, tmp_path, ending):
    desk, report = computer("desk"), tmp_path / "report.txt"
    doctor = desk.start("doctor", "--full", "--report", report)
    while doctor.next("step")["message"] != "Measuring CPU":
        pass
    wait_until(lambda: doctor.children("probe"))
    processes = psutil.Process(doctor.process.pid).children(recursive=True)
    doctor.process.send_signal(ending)
    status = doctor.finish()
    if ending == signal.SIGINT:
        assert status == INTERRUPTED
        assert doctor.one("report") == {"event": "report", "path": str(report), "is_finished": False}
    else:
        wait_until(lambda: not any(map(is_running, processes)))
    assert not any(map(is_running, processes))
    assert not (desk.home.root / "checkup").exists()
    assert "not finished" in report.read_text()
    assert "It gives the known answer" in report.read_text()


def test_a_crashs_last_words_reach_the_report_without_what_is_private(computer, tmp_path):
    # Python runs this as each process starts. It stands in for a library that crashes with much to say.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if sys.orig_argv[-1] == 'checkup':\n"
        "    home = os.environ['PACKTRAIN_HOME']\n"
        "    os.write(2, f'lovelace on babbage at 10.9.8.7 ran aground in {home}'.encode())\n"
        "    os._exit(3)\n"
    )
    desk = computer("babbage", environment={"PYTHONPATH": str(tmp_path), "LOGNAME": "lovelace"})
    assert "The check itself" in desk.refused("doctor", "--full", "--report", tmp_path / "report.txt")
    report = (tmp_path / "report.txt").read_text()
    assert "<name> on <name> at <address> ran aground in <path>; try again" in report
    assert "not finished" in report


def test_a_report_that_cannot_be_written_is_refused_at_once(computer, tmp_path):
    desk = computer("desk")
    assert "Cannot write the report" in desk.refused("doctor", "--full", "--report", tmp_path / "no/report")
    assert not (desk.home.root / "checkup").exists()
    assert "Only --full" in desk.refused("doctor", "--report", tmp_path / "report")
