"""What a team writes for itself: a Celery task on Redis that claims a row through the ORM, then stores its result."""

from collections.abc import Sequence
from typing import Any

from celery import Celery
from sqlalchemy import JSON, create_engine, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks.speed import work
from benchmarks.speed.work import orders, sized, wanted

app = Celery(broker=work.BROKER_URL, backend=work.BROKER_URL)
app.conf.update(task_acks_late=True, worker_enable_remote_control=False, worker_prefetch_multiplier=16)
engine = create_engine(work.DATABASE_URL.replace("postgresql://", "postgresql+psycopg://"))


class Base(DeclarativeBase):
    pass


class Outcome(Base):
    __tablename__ = "outcomes"
    key: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[str]
    result: Mapped[Any] = mapped_column(JSON, nullable=True)


@app.task(name="refund")
def refund(order: str) -> Any:
    with Session(engine, expire_on_commit=False) as session:
        session.add(outcome := Outcome(key=order, status="running"))
        try:
            session.commit()
        except IntegrityError:
            session.rollback()
            return session.get_one(Outcome, order).result
        outcome.result, outcome.status = work.append_line(order), "succeeded"
        session.commit()
        return outcome.result


def stored(keys: Sequence[str]) -> dict[str, Any]:
    """The rows hold the results already, so a second copy in Celery's own backend would only slow it."""
    query = text("SELECT key, result FROM outcomes WHERE key = ANY(:keys) AND status = 'succeeded'")
    with engine.connect() as connection:
        return dict(connection.execute(query, {"keys": list(keys)}).all())


def main() -> None:
    Base.metadata.create_all(engine)
    quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "--loglevel", "error"]
    with work.process("-m", "celery", "-A", __spec__.name, "worker", "--concurrency", "2", *quiet):
        for order in orders(sized(100)):
            refund.delay(order).get()
        if wanted("round_trip"):
            work.latency("round_trip", lambda order: refund.delay(order).get(), orders(sized(600)))
        if wanted("rate_1"):
            with work.rate("rate_1", len(inputs := orders(sized(2000)))) as held:
                for order in inputs:
                    refund.apply_async((order,), ignore_result=True)
                held += work.collect(inputs, stored)


if __name__ == "__main__":
    main()
