"""The options and arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

App = Annotated[
    str | None, Option("-A", "--app", metavar="MODULE:ATTR", help="Your application. Default: EXECUTOR_APP.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Actor = Annotated[str | None, Option(metavar="NAME", help="Who the audit trail names. Default: your user name.")]
Reference = Annotated[str, Argument(metavar="REF", help="The call's reference, op_...")]
Tenant = Annotated[str | None, Option(metavar="NAME", help="The tenant that the principal acts within.")]
Context = Annotated[str | None, Option(metavar="JSON", help="Facts that you vouch for, as a JSON object.")]
Host = Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 picks a free one.")]

OfRequest = Annotated[str | None, Option("--request-id", metavar="ID", help="Only this request's.")]
OfPrincipal = Annotated[str | None, Option("--principal", metavar="NAME", help="Only this principal's.")]
OfTenant = Annotated[str | None, Option("--tenant", metavar="NAME", help="Only this tenant's.")]
OfTool = Annotated[str | None, Option("--tool", metavar="NAME", help="Only this tool's.")]
OfLabels = Annotated[
    list[str] | None, Option("--label", metavar="NAME=VALUE", help="Only with this label. Repeatable.")
]
Since = Annotated[str | None, Option(metavar="TIME", help="From this time: 2027-01-31T09:00Z, or an age such as 2h.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Before this time.")]

LOOPBACK = "127.0.0.1"
