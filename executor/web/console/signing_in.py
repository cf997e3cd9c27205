"""Signing in with a key or a link, and signing out."""

from fastapi import Response

from executor.web.console import sessions
from executor.web.console.visits import Visit


def form(visit: Visit) -> Response:
    link = visit.asked("link")
    if link and (token := sessions.start_with_link(visit.app, link)):
        return _enter(visit, token)
    if visit.signed_in:
        return visit.redirect(visit.asked("next"))
    if link:
        return _form(visit, 403, "That link has been used or has expired. Start `executor dev` again, or use a key.")
    return _form(visit)


def sign_in(visit: Visit) -> Response:
    token = sessions.start_with_key(visit.app, visit.form.get("key", ""))
    if token is None:
        return _form(visit, 403, "That key is not valid, or it was revoked. Check that you copied all of it.")
    return _enter(visit, token)


def sign_out(visit: Visit) -> Response:
    sessions.end(visit.app, visit.token)
    visit.token = ""
    return visit.with_cookie(visit.redirect("/sign-in"))


def _form(visit: Visit, code: int = 200, problem: str | None = None) -> Response:
    is_new, visit.token = not visit.token, visit.token or sessions.new_token()
    response = visit.plain_page("sign_in", code, problem=problem, visitor=None)
    return visit.with_cookie(response) if is_new else response


def _enter(visit: Visit, token: str) -> Response:
    if visit.signed_in:
        sessions.end(visit.app, visit.token)
    visit.token = token
    return visit.with_cookie(visit.redirect(visit.asked("next")))
