"""Send an event from another process through the database, the layer, SSE and the socket; name what fails."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from urllib.parse import SplitResult

from django.core.management.base import BaseCommand, CommandError

from taskevents.checks import check_asgi, check_database_server, check_worker
from taskevents.management.doctor.hops import Broken, Finding, Hops
from taskevents.management.doctor.site import parse_address
from taskevents.management.subcommands.sweep import _interval
from taskevents.management.terminal import printable
from taskevents.models import database

_ORDER = ("database", "queue", "layer", "http", "sse", "socket", "push", "scripts")
_ESSENTIAL = ("database", "http")  # The hops after these can't be tried without them.
_STYLES = {"ok": "SUCCESS", "off": "WARNING", "warning": "WARNING", "broken": "ERROR"}


def _address(text: str) -> SplitResult:
    try:
        return parse_address(text)
    except ValueError as error:
        raise ArgumentTypeError(f"{text!r} is not a site's address: {error}.") from None


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--url", type=_address, help="The running site's address. Without it, daphne is started on loopback."
    )
    parser.add_argument(
        "--timeout", type=_interval, default=10, metavar="SECONDS", help="How long to wait for each hop."
    )


def handle(command: BaseCommand, *, url: SplitResult | None, timeout: float, **_: Any) -> None:
    broken = []
    with ExitStack() as stack:
        for name, finding in _examine(Hops(stack, url, timeout)):
            verdict = getattr(command.style, _STYLES[finding.verdict])(f"{finding.verdict:<7}")
            time = "" if finding.seconds is None else f"{finding.seconds * 1000:.1f} ms"
            command.stdout.write(
                f"{name:<9}{verdict}{time:>10}  {printable(' '.join(finding.detail.split()))}"
            )
            if finding.fix:
                command.stdout.write(f"{'':28}{printable(finding.fix)}")
            command.stdout.flush()
            if finding.verdict == "broken":
                broken.append(name)
    if broken:
        raise CommandError(f"Broken: {', '.join(broken)}.")
    command.stdout.write("Events reach viewers.")


def _examine(hops: Hops) -> Iterator[tuple[str, Finding]]:
    for name in _ORDER:
        try:
            if finding := getattr(hops, name)():
                yield name, finding
        except Broken as error:
            yield name, Finding("broken", *error.args)
            if name in _ESSENTIAL:
                return
        if name == "database":  # Django has run the checks that need neither the server nor --deploy.
            for message in [*check_database_server(databases=[database()]), *check_asgi(), *check_worker()]:
                verdict = "broken" if message.is_serious() else "warning"
                yield "check", Finding(verdict, f"{message.id}: {message.msg}", message.hint)
