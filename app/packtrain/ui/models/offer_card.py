from packtrain.models.repositories import Variant
from packtrain.node.library.downloads import Offer
from packtrain.planning.values.names import LOCAL
from packtrain.ui.actions.models import ModelActions
from packtrain.ui.look.buttons import Button
from packtrain.ui.look.fields import Choice, captioned
from packtrain.ui.look.icons import Picture
from packtrain.ui.look.labels import Line, Paragraph
from packtrain.ui.look.layouts import SPACE, Frame, column, row
from packtrain.ui.state import State
from packtrain.ui.wording import computer_name, dotted
from packtrain.units import format_size

ADVICE = "Smaller versions are quicker and need less memory. Larger ones answer a little better."
TOO_BIG = "This version needs more memory than is free. Choose a smaller one, or pair another computer."


class OfferCard(Frame):
    """One repository, ready to be downloaded."""

    def __init__(self, actions: ModelActions) -> None:
        super().__init__("card")
        self.name = Line(kind="strong")
        self.variant = Choice[Variant]("Version", actions.choose_variant)
        self.holder = Choice[str]("Download to", actions.choose_holder)
        self.holder.setMinimumWidth(200)
        self.advice = Paragraph(kind="small")
        self.download = Button("Download", actions.download, icon="download", kind="primary")
        title = column(self.name, Line("The engine knows this model's architecture.", "small"), spacing=2)
        self.setLayout(
            column(
                row(Picture("icons/box", "link", 24), title, spacing=10, grow=1),
                row(captioned(self.variant), captioned(self.holder), spacing=12, grow=0),
                self.advice,
                row(SPACE, Button("Back", actions.back), self.download),
                spacing=12,
                margins=(16, 14),
            )
        )

    def show_offer(self, offer: Offer, holder: str, state: State) -> None:
        room, chosen = state.room, offer.chosen
        self.name.setText(chosen.repository)
        self.variant.show_options(
            {
                each: dotted(each.name, format_size(each.size_bytes), room.verdict(each.size_bytes))
                for each in offer.variants
            },
            chosen,
        )
        holders = (
            LOCAL,
            *(each.name for each in state.computers if each.devices and not each.is_server),
            holder,
        )
        self.holder.show_options({each: computer_name(each) for each in holders}, holder)
        self.advice.setText(ADVICE if room.fit(chosen.size_bytes) else TOO_BIG)
        self.download.relabel(f"Download {format_size(chosen.size_bytes)}", "download")
