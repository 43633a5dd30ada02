from packtrain.ui.controls import Controls
from packtrain.ui.look.bar import Bar
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.labels import Line
from packtrain.ui.look.layouts import Frame, column, frame, row
from packtrain.ui.state import State
from packtrain.ui.wording import dotted, where_it_runs


class ChatHeader(Frame):
    """The bar above the chat: the loaded model, where it runs, and the buttons for the panels."""

    def __init__(self, controls: Controls) -> None:
        super().__init__("header")
        self.setFixedHeight(62)
        self.name = Line(kind="strong")
        self.where = Line(kind="small")
        self._layers = Bar("Layers by device", height=6)
        self._layers.setFixedWidth(48)
        keeper = controls.keeper
        self.sidebar, self.computers = (
            Button(name, toggle, icon=icon, kind="quiet", icon_only=True)
            for name, icon, toggle in (
                (
                    "Show or hide chats",
                    "panel-left",
                    lambda: keeper.update(shows_sidebar=not keeper.state.shows_sidebar),
                ),
                (
                    "Show or hide computers",
                    "panel-right",
                    lambda: keeper.update(shows_computers=not keeper.state.shows_computers),
                ),
            )
        )
        self.eject = Button("Eject", lambda: controls.loading.eject(), icon="eject", kind="quiet")
        self.change = Button("", controls.loading.open)
        title = frame(
            "", column(self.name, row(self._layers, self.where, grow=1), spacing=0, margins=(0, 12))
        )
        self.setLayout(
            row(self.sidebar, title, self.eject, self.change, self.computers, margins=(12, 0), grow=1)
        )

    def show_state(self, state: State) -> None:
        model = state.chosen_model
        self.name.setText(
            model.header.name if model else "No model chosen" if state.models else "No model loaded"
        )
        self.where.say(_whereabouts(state))
        self._layers.setVisible(state.model is not None)
        if model:
            parts = [(state.colour_of(stage.device.id), stage.layers) for stage in model.plan.layout.stages]
            self._layers.show_parts(parts, model.header.profile.layers)
        self.eject.setVisible(model is not None)
        is_restoring = state.reloading and state.reloading.reason == "restoring"
        self.eject.setEnabled(not is_restoring)
        self.change.relabel("Change model" if model else "Load a model", "box")
        self.change.setEnabled(state.is_ready and not is_restoring)


def _whereabouts(state: State) -> str:
    if model := state.model:
        return dotted(where_it_runs(model.plan), "it was loaded already" if model.was_running else "")
    if state.waiting:
        return "Waiting"
    if state.reloading:
        return "Making the context longer…" if state.reloading.reason == "growing" else "Loading again…"
    return "Loads again with your next message" if state.has_model else ""
