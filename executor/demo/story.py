"""The demo's scenes. Each prints what really came back, and ends with a check that can fail."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from queue import Empty
from typing import TYPE_CHECKING

from executor.calls import Event, JsonObject, Outcome, Status
from executor.demo.stage import LEASE_SECONDS, Stage
from executor.errors import ExecutorError

if TYPE_CHECKING:
    from executor import Turn

PRINCIPAL = "support-bot"
PAID, TOO_DEAR, INTERRUPTED = "ORDER-1001", "ORDER-1002", "ORDER-1003"

_AMOUNTS = {PAID: 2500, TOO_DEAR: 90000, INTERRUPTED: 4200}
_PATIENCE = 60  # seconds for any one step, on the slowest machine


@dataclass
class Scene:
    title: str
    lines: list[tuple[str, ...]] = field(default_factory=list)  # who speaks, then the words
    trail: list[Event] = field(default_factory=list)
    checked: str = ""

    def add(self, who: str, *words: str) -> None:
        self.lines.append((who, *words))

    def require(self, holds: object, claim: str) -> None:
        if not holds:
            raise ExecutorError(f'In "{self.title}", the demo expected that {claim}.', code="demo_failed")

    def to_dict(self) -> JsonObject:
        lines = [f"{who}: {''.join(words)}" for who, *words in self.lines]
        trail = [event.to_dict() for event in self.trail]
        return {"title": self.title, "lines": lines, "trail": trail, "checked": self.checked}


class Story:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._client = stage.client
        self._payments = stage.payments
        self._first: Turn
        self._interrupted: Outcome

    def scenes(self) -> Iterator[Scene]:
        for title, play in (
            ("The model proposes a refund", self._refund),
            ("The payment service's reply holds a secret", self._secret),
            ("The network delivers the same response again", self._replay),
            ("The model asks for more than the policy allows", self._denial),
            ("A worker is killed in the middle of a refund", self._kill),
            ("The model asks again, under a new call ID", self._ask_again),
            ("The tool's reconciler finds out what happened", self._reconcile),
            ("The audit trail of that refund", self._audit),
        ):
            scene = Scene(title)
            play(scene)
            yield scene

    def _refund(self, scene: Scene) -> None:
        rule = self._client.policy.add(
            principal=PRINCIPAL, tool="refund", decision="allow", when="args.amount_cents <= 5000", actor="demo"
        )
        scene.add("policy", str(rule))
        self._first = self._propose(scene, PAID, "call_1")
        self._answer(scene, self._first, Status.SUCCEEDED)
        self._count(scene, PAID, 1)

    def _secret(self, scene: Scene) -> None:
        sent = {key: self._payments.refunds[0][key] for key in ("id", "client_secret")}
        [told] = self._first.contents
        scene.add("payments", f"sent a client_secret of {len(sent['client_secret'])} characters for {sent['id']}")
        scene.add("model", f"is told {told}")
        # Whatever PostgreSQL commits goes through its write-ahead log.
        committed = b"".join(path.read_bytes() for path in self._stage.folder.glob("**/pg_wal/0*"))
        for text in (told.encode(), committed):
            scene.require(sent["id"].encode() in text, "the refund's ID would be kept")
            scene.require(sent["client_secret"].encode() not in text, "the secret would be removed")
        scene.checked = "PostgreSQL's write-ahead log holds the refund's ID, and not the secret"

    def _replay(self, scene: Scene) -> None:
        again = self._propose(scene, PAID, "call_1")
        outcome = self._answer(scene, again, Status.SUCCEEDED)
        scene.require(outcome.replayed and again.results == self._first.results, "the stored answer would come back")
        scene.add("", "replayed from the ledger, byte for byte")
        self._count(scene, PAID, 1)

    def _denial(self, scene: Scene) -> None:
        self._answer(scene, self._propose(scene, TOO_DEAR, "call_2"), Status.DENIED)
        self._count(scene, TOO_DEAR, 0)

    def _kill(self, scene: Scene) -> None:
        self._payments.responsive.clear()
        turn = self._propose(scene, INTERRUPTED, "call_3")
        try:
            victim = self._stage.workers[self._payments.left_waiting.get(timeout=_PATIENCE)]
        except Empty:
            scene.require(False, "a worker would send the refund")
        victim.kill()
        victim.wait()
        scene.add("payments", "has paid, but has not replied yet")
        scene.add("worker", f"process {victim.pid} gets SIGKILL; {LEASE_SECONDS} s later its lease has run out")
        self._interrupted = self._answer(scene, turn, Status.UNKNOWN)
        scene.add("", "The other worker cannot know whether it was paid, so it sends nothing.")
        self._count(scene, INTERRUPTED, 1)

    def _ask_again(self, scene: Scene) -> None:
        outcome = self._answer(scene, self._propose(scene, INTERRUPTED, "call_4"), Status.DUPLICATE)
        scene.require(outcome.related == self._interrupted.reference, "the answer would name the first call")
        self._count(scene, INTERRUPTED, 1)

    def _reconcile(self, scene: Scene) -> None:
        self._payments.responsive.set()
        give_up_at = time.monotonic() + _PATIENCE
        while (outcome := self._client.outcome(self._interrupted.reference)).status is Status.UNKNOWN:
            scene.require(time.monotonic() < give_up_at, "the reconciler would settle the call")
            time.sleep(0.05)
        refund_id = self._payments.refunds[-1]["id"]
        scene.require(outcome.result and outcome.result["id"] == refund_id, "the result would be the refund's")
        scene.add("worker", f"asks the payment service about the call, and is shown {refund_id}")
        scene.add("executor", outcome.status, f"  {outcome.reference}")
        self._count(scene, INTERRUPTED, 1)

    def _audit(self, scene: Scene) -> None:
        scene.add("you", f"executor audit show {self._interrupted.reference}")
        scene.trail = self._client.audit(self._interrupted.reference)
        starts = [event for event in scene.trail if event.status is Status.RUNNING]
        scene.require(len(starts) == self._payments.received(INTERRUPTED), "the trail would show the one attempt")
        scene.checked = "the trail has one attempt, and the payment service one refund"

    def _propose(self, scene: Scene, order_id: str, call_id: str) -> "Turn":
        """Submit what a model's API would return."""
        cents = _AMOUNTS[order_id]
        scene.add("model", f'{call_id}: refund(order_id="{order_id}", amount_cents={cents})')
        arguments = json.dumps({"order_id": order_id, "amount_cents": cents})
        call = {"type": "function_call", "call_id": call_id, "name": "refund", "arguments": arguments}
        response = {"object": "response", "status": "completed", "output": [call]}
        return self._client.submit(response, request_id=f"ticket-for-{order_id}", principal=PRINCIPAL)

    def _answer(self, scene: Scene, turn: "Turn", expected: Status) -> Outcome:
        [outcome] = turn.wait(_PATIENCE).outcomes
        scene.require(outcome.status is expected, f"the call would be {expected}, but it is {outcome.status}")
        scene.add("executor", outcome.status, f"  {outcome.reference}")
        if outcome.error:
            scene.add("", f'tells the model: "{json.loads(turn.contents[0])["note"]}"')
        return outcome

    def _count(self, scene: Scene, order_id: str, expected: int) -> None:
        received = self._payments.received(order_id)
        scene.require(received == expected, f"{order_id} would get {expected} refund(s), but it got {received}")
        scene.checked = f"the payment service has received {received} refund{'s' * (received != 1)} for {order_id}"
