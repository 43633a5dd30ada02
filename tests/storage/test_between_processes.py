"""Real processes read, change and write the same lists at the same moment."""

import contextlib
import subprocess
import sys
from pathlib import Path

from packtrain.storage.database import Database
from packtrain.storage.peers import Peers
from packtrain.storage.remembered import Remembered
from packtrain.storage.settings import change_settings, read_settings

PROCESSES, ROUNDS = 3, 25

CHANGER = """
import sys, time
from pathlib import Path

from packtrain.models import library
from packtrain.node.computers.stock_servers import StockServers
from packtrain.protocol.gate import Contact
from packtrain.storage.database import Database
from packtrain.storage.home import Home
from packtrain.storage.peers import Peers


class Unhurried(Database):
    # Gives the others time to come between a read and its write, however few cores there are.
    def query(self, *statement):
        rows = super().query(*statement)
        time.sleep(0.0002)
        return rows


home = Home.open()
database = Unhurried(home.database)
models, servers = library.Library(home, database), StockServers(database, None)
library.MOST_RECENT_FILES = 1000
print(flush=True)
sys.stdin.read()
for number in sys.argv[1:]:
    models.add(home.root / number)
    models.remove(Path("old", number))
    models.note_recent(Path(number))
    servers.remove(f"127.0.0.1:{number}")
    Peers(database).add(Contact("desk", number.encode(), ()), lends=True, borrows=False)
"""


def test_no_change_is_lost(home):
    numbers = [str(1000 + each) for each in range(PROCESSES * ROUNDS)]
    for each in numbers:
        (home.root / each).mkdir()
    with contextlib.closing(Database(home.database)) as database, contextlib.ExitStack() as stack:
        change_settings(database, library_paths=[str(Path("old", each)) for each in numbers])
        change_settings(database, rpc_servers=[f"127.0.0.1:{each}" for each in numbers])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        changers = [
            stack.enter_context(
                subprocess.Popen([sys.executable, "-c", CHANGER, *numbers[first::PROCESSES]], **pipes)
            )
            for first in range(PROCESSES)
        ]
        for each in changers:
            each.stdout.readline()
        for each in changers:
            each.stdin.close()
        assert [each.wait() for each in changers] == [0] * PROCESSES
        settings = read_settings(database)
        assert sorted(settings.library_paths) == [str(home.root / each) for each in numbers]
        assert settings.rpc_servers == ()
        assert sorted(Remembered(database).get("recent files", list[str])) == numbers
        assert len({each.name for each in Peers(database).all()}) == len(numbers)
