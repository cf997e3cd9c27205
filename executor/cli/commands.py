"""The tree of commands."""

import os
from typing import Annotated

import typer

from executor.cli import (
    audit,
    calls,
    demo,
    doctor,
    keys,
    options,
    pauses,
    policy,
    prune,
    schema,
    services,
    starter,
    tools,
    turns,
)

# Plain help: drawing it with rich would double the time that `--help` takes.
root = typer.Typer(
    help="Authorize the tool calls that a model proposes, run each once, and keep the proof.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("idempotent-executor"))
        raise typer.Exit


def _choose_app(app: options.App = None) -> None:
    """An `--app` before the command stands in for the variable, so one after the command still beats it."""
    if app is not None:
        os.environ["EXECUTOR_APP"] = app


@root.callback()
def _before_any(
    app: options.App = None,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    _choose_app(app)


for command in (
    *(demo.demo, starter.init, services.dev),
    *(schema.migrate, doctor.doctor, services.worker, services.serve, services.mcp),
    *(turns.run, turns.submit, turns.parse, tools.tools, prune.prune),
    *(pauses.pause, pauses.resume, pauses.pauses),
):
    root.command()(command)
for name, group in {"calls": calls.group, "policy": policy.group, "audit": audit.group, "keys": keys.group}.items():
    root.add_typer(group, name=name, callback=_choose_app, help=group.info.help)
