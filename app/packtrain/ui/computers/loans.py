"""The borrowers on this computer's card."""

from PySide6.QtWidgets import QWidget

from packtrain.planning.values.computers import CPU
from packtrain.protocol.gate import Loan, Sharing
from packtrain.ui.look.labels import Line, Paragraph
from packtrain.ui.look.layouts import Frame, KeyedColumn, column
from packtrain.ui.wording import dotted
from packtrain.units import format_size


class LoanView(Frame):
    """One model, its borrowers, and the memory that it holds."""

    def __init__(self) -> None:
        super().__init__("tinted")
        self.borrower = Line(kind="strong")
        self.held = Paragraph(kind="small")
        self.model = Line(kind="small")
        self.others = Paragraph(kind="small")
        self.setLayout(column(self.borrower, self.held, self.model, self.others, spacing=1, margins=(10, 8)))

    def show_loan(self, loan: Loan) -> None:
        self.borrower.setText(f"{'Kept ready for' if loan.parked else 'In use by'} {loan.borrower}")
        held = (
            f"{format_size(size)} {'of RAM' if name == CPU else f'on {name}'}"
            for name, size in loan.bytes_by_device.items()
        )
        self.held.setText(dotted(*held))
        self.model.say(loan.model)
        others = {"Also in use by": loan.also_used_by, "Also kept ready for": loan.also_kept_for}
        self.others.say("\n".join(f"{how} {' and '.join(names)}" for how, names in others.items() if names))


class Loans(QWidget):
    """Who is using this computer, and who may without having paired with it."""

    def __init__(self) -> None:
        super().__init__()
        self.views = KeyedColumn[int, LoanView](lambda _: LoanView(), spacing=6)
        self.idle = Paragraph()
        self.introductions = Paragraph(kind="small")
        self.setLayout(column(self.views, self.idle, self.introductions))

    def show_sharing(self, sharing: Sharing) -> None:
        self.views.arrange(range(len(sharing.loans)))
        for loan, view in zip(sharing.loans, self.views.widgets.values(), strict=True):
            view.show_loan(loan)
        idle = "Nobody can use it until you resume." if sharing.paused else "Nobody is using it now."
        self.idle.say("" if sharing.loans else idle)
        self.introductions.say(
            "\n".join(f"{name} may use it, introduced by {by}." for name, by in sharing.introductions)
        )
