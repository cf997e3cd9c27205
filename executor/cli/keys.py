"""`keys`: API keys for the HTTP API and the console."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from executor.cli import inputs, loading, options, terminal

group = typer.Typer(help="Manage API keys for the HTTP API and the console.", no_args_is_help=True)


@group.command()
def create(
    principal: Annotated[str, Option(metavar="NAME", help="Who its holder acts as.")],
    role: Annotated[
        Literal["caller", "viewer", "operator"], Option(help="Submit and see its own; read all; or also decide.")
    ],
    tenant: Annotated[str | None, Option(metavar="NAME", help="Confine it to one tenant.")] = None,
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Print a new key, once, alone on standard output."""
    from executor.web import keys

    with loading.client(app) as client:
        key, secret = keys.create(client, principal=principal, role=role, tenant=tenant, actor=inputs.actor(actor))
        terminal.note(f"Created {key.id}. Only its hash is stored, so the key cannot be shown again.")
        if as_json:
            terminal.print_json(key.to_dict() | {"key": secret})
        else:
            terminal.say(secret)


@group.command("list")
def list_(as_json: options.AsJson = False, app: options.App = None) -> None:
    """List the keys, without their secrets."""
    from executor.web import keys

    with loading.client(app) as client:
        found = keys.listing(client)
        if as_json:
            terminal.print_json([key.to_dict() for key in found])
        elif found:
            rows = ((key.id, key.principal, key.role, key.tenant, key.created_at, key.revoked_at) for key in found)
            terminal.table(["ID", "Principal", "Role", "Tenant", "Created", "Revoked"], rows)
        else:
            terminal.say("There are no keys. Make one with `executor keys create`.")


@group.command()
def revoke(
    key_id: Annotated[str, Argument(metavar="ID", help="The key's ID in `keys list`.")],
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Refuse a key from now on."""
    from executor.web import keys

    with loading.client(app) as client:
        key = keys.revoke(client, key_id, actor=inputs.actor(actor))
        if as_json:
            terminal.print_json(key.to_dict())
        else:
            terminal.say(f"Revoked {key.id}, the {key.role} key of {key.principal}.")
