"""One request to the console, and the ways to answer it."""

import hmac
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from executor.calls import Outcome, Status
from executor.client import Client
from executor.errors import NotFound
from executor.ledger.reporting import activity
from executor.web import access
from executor.web.console import phrases, sessions, showing
from executor.web.keys import KeyInfo

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=showing.visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "characters": showing.characters,
    "prose": showing.prose,
    "shown": showing.Shown,
    **phrases.FILTERS,
}
_templates.globals |= {"statuses": list(Status), "most_waiting": activity.MOST_WAITING}


@dataclass
class Visit:
    app: Client
    request: Request
    token: str = ""  # the cookie's; before signing in it belongs to no session, and only ties a form to its browser
    signed_in: KeyInfo | None = None
    form: dict[str, str] = field(default_factory=dict)

    @property
    def visitor(self) -> KeyInfo:
        assert self.signed_in
        return self.signed_in

    @property
    def scope(self) -> dict[str, Any]:
        return access.scope(self.visitor)

    @property
    def decides(self) -> bool:
        return self.visitor.role in access.DECIDERS

    @property
    def may_pause(self) -> bool:
        return access.may_pause(self.visitor)

    @property
    def sees_all(self) -> bool:
        """The policy and the workers are shared by all principals and tenants, and can name them."""
        return not self.scope

    @property
    def cookie_name(self) -> str:
        """Browsers share cookies between a host's ports, and two servers must not sign each other out."""
        port = self.request.headers.get("host", "").rpartition(":")[2]
        return f"executor_session_{port}" if port.isascii() and port.isdigit() else "executor_session"

    @property
    def form_token(self) -> str:
        return hmac.new(self.token.encode(), b"form", "sha256").hexdigest()

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def url(self, **changes: str | None) -> str:
        """This page's address with some of its query changed. None removes a name."""
        kept = [pair for pair in self.request.query_params.multi_items() if pair[0] not in changes]
        query = urlencode([(name, value) for name, value in [*kept, *changes.items()] if value])
        return quote(self.request.scope["path"]) + (f"?{query}" if query else "")

    def call(self, reference: str) -> Outcome:
        """Another's call is answered exactly as one that does not exist."""
        found = self.call_if_seen(reference)
        if found is None:
            raise NotFound("There is no such call, or your key cannot see it.")
        return found

    def call_if_seen(self, reference: str | None) -> Outcome | None:
        try:
            found = self.app.outcome(reference or "")
        except NotFound:
            return None
        return found if access.sees(self.visitor, found) else None

    def rule(self, rule_id: int) -> str:
        """As in the API, a caller is not shown a rule's text, which can name other principals."""
        return "Hidden from callers" if "principal" in self.scope else self.app.policy.describe(rule_id) or ""

    def page(self, template: str, code: int = 200, **values: Any) -> Response:
        """A page whose navigation counts the calls that wait for a person, under a banner for any pause."""
        waiting = activity.waiting(self.app.engine.database, **self.scope)
        pauses = [access.shown_pause(self.visitor, pause) for pause in self.app.pauses()]
        return self.plain_page(template, code, waiting=waiting, pauses=pauses, **values)

    def plain_page(self, template: str, code: int = 200, **values: Any) -> Response:
        """A page that needs no database."""
        common = {"visit": self, "visitor": self.signed_in, "waiting": None, "pauses": (), "problem": None}
        return HTMLResponse(_templates.get_template(f"{template}.html").render(common | values), code)

    def redirect(self, path: str) -> Response:
        """To one of our own pages, whatever `path` says."""
        ours = path.startswith("/") and not path.startswith("//") and "\\" not in path and path.isprintable()
        return RedirectResponse(path if ours else "/", 303)

    def with_cookie(self, response: Response) -> Response:
        # Behind a proxy that ends TLS, only the browser's Origin may show it.
        secure = self.request.scope["scheme"] == "https" or self.request.headers.get("origin", "").startswith("https:")
        seconds = sessions.SESSION_SECONDS if self.token else 0
        response.set_cookie(self.cookie_name, self.token, seconds, secure=secure, httponly=True, samesite="lax")
        return response
