"""`migrate`."""

from executor.cli import loading, options, terminal


def migrate(as_json: options.AsJson = False, app: options.App = None) -> None:
    """Create the ledger's tables, or bring them up to date."""
    from executor.ledger.schema.tables import REVISION

    with loading.client(app) as client:
        with terminal.progress("Migrating"):
            before = client.migrate()
        if as_json:
            terminal.print_json({"previous": before, "revision": REVISION})
        elif before == REVISION:
            terminal.say(f"The ledger is up to date, at revision {REVISION}.")
        else:
            terminal.say(f"Migrated the ledger from {before or 'nothing'} to revision {REVISION}.")
