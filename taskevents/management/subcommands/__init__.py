"""One module for each subcommand, with `add_arguments(parser)` and `handle(command, **options)`.

The module's docstring is its help.
"""
