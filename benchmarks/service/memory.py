"""A worker's resident memory over 100,000 calls."""

from benchmarks.service import shop, usage
from benchmarks.speed import ours, work

HALF = 50_000


def main() -> None:
    shop.prepare()
    with shop.queue() as (client, worker):
        sizes = {"start": usage.megabytes(worker.pid)}
        for moment in ("middle", "end"):
            for some in work.batches(ours.requests(HALF), 1000):
                client.submit_many(some)
            work.await_effects()
            sizes[moment] = usage.megabytes(worker.pid)
        sizes["peak"] = usage.megabytes(worker.pid, "VmHWM")
    text = ", ".join(f"{moment} {size:.0f} MB" for moment, size in sizes.items())
    work.report(f"A worker's memory over {2 * work.sized(HALF):,} calls", text=text)


if __name__ == "__main__":
    main()
