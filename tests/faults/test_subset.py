"""One seeded case of each fault. `python -m tests.faults.suite` runs them all, against the exact limits."""

import pytest

from tests.faults.cases import one_of_each
from tests.faults.rig import Rig
from tests.faults.trial import try_case
from tests.support.lab import can_make_namespaces

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="network namespaces need Linux and root")

SEED = 4
# Still short of the watchdog's deadline, which would end a fault that nothing else had noticed.
BUSY_MACHINE_S = 12
CASES = one_of_each(lambda case: case.fault, SEED)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


def test_the_seed_covers_every_layout_mode_phase_and_victim():
    covered = [len({getattr(each, part) for each in CASES}) for part in ("layout", "mode", "phase", "victim")]
    assert covered == [3, 2, 3, 3]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_reply_goes_on(rig, case):
    assert not try_case(rig, case).failures(BUSY_MACHINE_S)
