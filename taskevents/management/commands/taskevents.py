from __future__ import annotations

from argparse import SUPPRESS
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from taskevents.exceptions import TaskError
from taskevents.management import subcommands


def _module(name: str) -> ModuleType:
    return import_module(f"{subcommands.__name__}.{name}")


class Command(BaseCommand):
    help = "Watch, diagnose and look after tasks."

    def add_arguments(self, parser: CommandParser) -> None:
        # Django's own options, such as --settings, may also follow the subcommand.
        common = BaseCommand().create_parser(parser.prog, "", add_help=False)
        for action in common._actions:
            action.default = SUPPRESS  # Or it would replace what was given before the subcommand.
        choices = parser.add_subparsers(dest="subcommand", required=True)
        for found in iter_modules(subcommands.__path__):
            module = _module(found.name)
            about = module.__doc__
            module.add_arguments(
                choices.add_parser(
                    found.name,
                    help=about,
                    description=about,
                    parents=[common],
                    formatter_class=common.formatter_class,
                )
            )

    def handle(self, *args: Any, subcommand: str, **options: Any) -> None:
        try:
            _module(subcommand).handle(self, **options)
        except TaskError as error:
            raise CommandError(error) from error
