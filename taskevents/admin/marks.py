"""Each kind of trouble, with its mark and a plain sentence."""

from __future__ import annotations

from typing import NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from taskevents.admin import words
from taskevents.models import Incident

LABELS = {
    "missing": gettext_lazy("Missing rows"),
    "faulty": gettext_lazy("Faulty log"),
    "pruned": gettext_lazy("Pruned"),
    "silence": gettext_lazy("Silence"),
    "clock": gettext_lazy("Clock went backwards"),
    "late": gettext_lazy("Late delivery"),
    "refused": gettext_lazy("Refused write"),
    "duplicate": gettext_lazy("Duplicate dropped"),
}
OF_INCIDENT = {
    "missing": "missing",
    "faulty": "faulty",
    "refused": "refused",
    "unpushed": "late",
    "replayed": "late",
    "reset": "late",
    "duplicate": "duplicate",
}


class Mark(NamedTuple):
    kind: str
    seq: int  # It is shown after this event's place.
    sentence: str
    times: int = 1

    @property
    def label(self) -> str:
        return str(LABELS[self.kind])

    @property
    def lead_in(self) -> int:
        """A page that starts after this seq opens on the mark."""
        return max(self.seq - 4, 0)


def missing(first: int, last: int) -> Mark:
    if first == last:
        return Mark("missing", first, _("Event {seq} is missing from the database.").format(seq=first))
    sentence = _("Events {first} to {last} are missing from the database.")
    return Mark("missing", first, sentence.format(first=first, last=last))


def pruned(head: int) -> Mark:
    sentence = _("Events 1 to {last} were pruned. This is no fault, and the final state is kept.")
    return Mark("pruned", 0, sentence.format(last=head))


def silence(after: int, seconds: float, *, ongoing: bool = False) -> Mark:
    if ongoing:
        sentence = _("The task is running, but no event has come for {time}.")
    else:
        sentence = _("The task was running, but no event came for {time}.")
    return Mark("silence", after, sentence.format(time=words.duration(seconds)))


def clock(after: int, seconds: float) -> Mark:
    sentence = _("The next event is stamped {time} earlier. The order is by number, and is right.")
    return Mark("clock", after, sentence.format(time=words.duration(seconds)))


def of(incident: Incident) -> Mark:
    seq, detail = incident.seq, incident.detail
    match incident.kind:
        case "missing":
            return missing(seq, seq + incident.count - 1)
        case "faulty":
            return Mark("faulty", seq, detail or "")
        case "unpushed":
            sentence = _("No push came for event {seq}, so viewers waited until a timer found it.")
        case "replayed":
            sentence = _("A viewer missed event {seq}, and had to replay from there.")
        case "reset":
            sentence = _(
                "A viewer could not go on after event {seq}, and was reset to a snapshot ({detail})."
            )
        case "refused":
            sentence = _("A write after event {seq} was refused, and changed nothing. {detail}")
        case _:
            sentence = _("Event {seq} was sent again with the same id, “{detail}”. It is stored once.")
    return Mark(OF_INCIDENT[incident.kind], seq, sentence.format(seq=seq, detail=detail), incident.count)
