"""A real server on a thread of this process, and the tools that its tests call."""

import threading
from contextlib import contextmanager

import httpx2

from executor import ToolError, Unknown
from executor.web import keys
from executor.web.listening import listen
from executor.web.serving import Server
from tests.support.proposals import chat


class Shop:
    """`effects` is the far side. `hold` stays running until `release` is set."""

    def __init__(self, app, administrator=None):
        self.effects = []
        self.release = threading.Event()

        @app.tool(effect="external")
        def refund(order: str, password: str = "") -> dict[str, str]:
            """Refund an order."""
            self.effects.append(order)
            return {"refunded": order}

        @app.tool(effect="external")
        def wire(amount: float) -> str:
            """Needs approval."""
            self.effects.append(amount)
            return "sent"

        @app.tool(effect="external")
        def vanish() -> str:
            raise Unknown("the line went dead")

        @app.tool(effect="external")
        def refuse() -> str:
            raise ToolError("no")

        @app.tool(effect="external")
        def hold() -> str:
            self.release.wait(120)
            self.effects.append("held")
            return "released"

        (administrator or app).policy.add(principal="*", tool="wire", decision="approve")


class Service:
    def __init__(self, app, server, url, clients):
        self.app, self.server, self.url, self._clients = app, server, url, clients
        self.address = "127.0.0.1", int(url.rpartition(":")[2])

    def secret(self, role="caller", principal=None, tenant=None):
        return keys.create(self.app, principal=principal or f"a-{role}", role=role, actor="test", tenant=tenant)[1]

    def client(self, role="caller", principal=None, tenant=None):
        """With no role, it has no key."""
        headers = {"authorization": f"Bearer {self.secret(role, principal, tenant)}"} if role else {}
        self._clients.append(
            httpx2.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=False)
        )
        return self._clients[-1]


@contextmanager
def serving(app):
    listener, url = listen("127.0.0.1", 0)
    ready, clients = threading.Event(), []
    server = Server(app, ready.set)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        assert ready.wait(30)
        yield Service(app, server, url, clients)
    finally:
        for client in clients:
            client.close()
        server.should_exit = True
        thread.join(30)
        listener.close()


def submit(client, *calls, request_id="req-1", wait=20, **more):
    return client.post("/v1/turns", json={"response": chat(*calls), "request_id": request_id, "wait": wait, **more})


def outcome(reply):
    assert reply.status_code in (200, 202), reply.text
    [only] = reply.json()["outcomes"]
    return only


def problem(reply):
    """The status and code of a reply, which must be a problem document."""
    assert reply.headers["content-type"] == "application/problem+json", reply.text
    assert reply.json()["status"] == reply.status_code
    return reply.status_code, reply.json()["code"]
