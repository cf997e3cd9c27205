"""What every console request passes through: the session, the check on forms, errors as pages, and the headers."""

import hmac
import json
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from executor.client import Client
from executor.errors import ExecutorError, Forbidden, LimitExceeded
from executor.web import bodies, problems
from executor.web.console import sessions
from executor.web.console.visits import Visit

Handler = Callable[[Visit], Response]

LARGEST_FORM = 256 * 1024

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def endpoint(app: Client, handler: Handler, *, public: bool) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        visit = Visit(app, request)
        try:
            body = await _read_body(request) if request.method == "POST" else None
            response = await run_in_threadpool(_admit, visit, body, handler, public)
        except ExecutorError as error:
            told = json.loads(bytes(problems.describe(error).body))  # no more than the API would tell
            response = visit.plain_page("error", told["status"], title=told["title"], message=told["detail"])
        response.headers.update(_HEADERS)
        return response

    return respond


def _admit(visit: Visit, body: bytearray | None, handler: Handler, public: bool) -> Response:
    visit.token = visit.request.cookies.get(visit.cookie_name, "")
    visit.signed_in = sessions.key_of(visit.app, visit.token) if visit.token else None
    if not (visit.signed_in or public):
        here = visit.url()
        return visit.redirect("/sign-in" if here in ("/", "/sign-out") else f"/sign-in?{urlencode({'next': here})}")
    if body is not None:
        visit.form = dict(parse_qsl(body.decode(errors="replace")))
        _check_form(visit)
    return handler(visit)


def _check_form(visit: Visit) -> None:
    """The browser's own word covers what the token cannot: a neighbouring port or subdomain can plant a cookie."""
    from_here = visit.request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    matches = hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.form_token.encode())
    if not (visit.token and from_here and matches):
        raise Forbidden("That form is out of date or came from another site, so nothing was done. Reload the page.")


async def _read_body(request: Request) -> bytearray:
    try:
        return await bodies.read(request, LARGEST_FORM)
    except LimitExceeded:
        raise LimitExceeded(
            f"A form can hold {LARGEST_FORM // 1024} KiB at most. Use the command line or the API for more."
        ) from None
