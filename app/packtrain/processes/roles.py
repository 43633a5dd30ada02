from enum import StrEnum

CHILD_FLAG = "--child"


class Role(StrEnum):
    CHECKUP = "checkup"
    GATE = "gate"
    HUB = "hub"
    PROBE = "probe"
    RUNNER = "runner"
    WORKER = "worker"
