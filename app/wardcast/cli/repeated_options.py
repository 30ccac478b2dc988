"""Refuses an option that takes one value and is given twice. The parser alone would keep the last, in silence."""

from collections import Counter
from typing import Any

from typer.core import TyperGroup, TyperOption


class StrictGroup(TyperGroup):
    """The root of the command tree. It checks the options of whichever command is named, however deep that is."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Find the subcommand as Typer does, and check its arguments before it runs."""
        resolved = super().resolve_command(ctx, args)
        name, command, arguments = resolved
        if command is not None:
            _refuse_repeats(command.context_class(command, parent=ctx, info_name=name), arguments)
        return resolved


def _refuse_repeats(context: Any, arguments: list[str]) -> None:
    """End with a usage error if the context's command, or its subcommand, is given two values for one option."""
    command = context.command
    if isinstance(command, TyperGroup):
        subcommand = command.get_command(context, arguments[0]) if arguments else None
        if subcommand is not None:
            _refuse_repeats(subcommand.context_class(subcommand, parent=context, info_name=arguments[0]), arguments[1:])
        return
    _, _, given_parameters = command.make_parser(context).parse_args(list(arguments))
    for parameter, times in Counter(given_parameters).items():
        if times > 1 and _takes_one_value(parameter):
            context.fail(f"{parameter.opts[0]} takes one value, and was given {times} times. Keep one.")


def _takes_one_value(parameter: object) -> bool:
    return isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag or parameter.count)
