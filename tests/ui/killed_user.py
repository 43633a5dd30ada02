"""Starts a long reply, types a draft, and prints the reply so far until it is killed."""

import json
import sys

from PySide6.QtWidgets import QApplication

from packtrain.protocol.sampling import Sampling
from tests.support.nodes import STORY
from tests.ui.driving import open_window, until

if __name__ == "__main__":
    application = QApplication()
    with open_window() as user:
        user.window.controls.chat.sampling = Sampling(temperature=0, endless=True)
        user.load(sys.argv[1])
        view = user.send(STORY)
        user.chat.composer.box.insertPlainText("And then?")
        until(lambda: print(json.dumps(view.reply.markdown), flush=True))
