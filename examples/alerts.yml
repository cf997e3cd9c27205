# Prometheus alert rules; docs/monitoring.md describes the metrics.
# Every process reports the same ledger-wide gauges, so those are taken with max().
groups:
  - name: executor
    rules:
      - alert: ExecutorSideEffectsHeld
        expr: max(executor_side_effects_held) > 0
        labels: { severity: page }
        annotations:
          summary: The database has lost commits, so no side effect starts until an operator resumes them.
          description: Run `executor doctor` for the steps. Check the held calls before you resume.

      - alert: ExecutorUnknownCalls
        expr: max(executor_open_age_seconds{status="unknown"}) > 300
        labels: { severity: page }
        annotations:
          summary: Nobody knows whether a side effect happened.
          description: Ask the other side, then resolve the call in the console or with `executor calls resolve`.

      - alert: ExecutorLateSuccess
        expr: sum(increase(executor_late_overrides_total[15m])) > 0
        labels: { severity: page }
        annotations:
          summary: A call that was resolved as failed has turned out to succeed.
          description: Find it in the worker's log, and check whether someone has done the same thing again since.

      - alert: ExecutorLedgerAway
        expr: executor_ledger_up == 0 or absent(executor_ledger_up)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A process cannot read the ledger, or no process is being scraped.
          description: Run `executor doctor` on its host.

      - alert: ExecutorNoWorker
        expr: max by (queue) (executor_queue_depth) > 0 and max by (queue) (executor_workers) == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Calls wait on the queue {{ $labels.queue }}, and no worker serves it.
          description: Start `executor worker --queue {{ $labels.queue }}`. A call is skipped unless it starts in time.

      - alert: ExecutorWorkerStalled
        expr: max(executor_stalled_workers) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A worker is alive, and makes no progress.
          description: Run `executor doctor` for the reason. Restart it only if its /healthz fails.

      - alert: ExecutorCallsNearExpiry
        expr: max by (queue) (executor_calls_near_expiry) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Calls on the queue {{ $labels.queue }} have used over half of their time to start.
          description: Add workers, or raise EXECUTOR_START_WITHIN_SECONDS, before they are skipped.

      - alert: ExecutorCallsExpired
        expr: sum(increase(executor_expired_calls_total[15m])) > 0
        labels: { severity: page }
        annotations:
          summary: Accepted calls were skipped because they did not start in time.
          description: See `executor calls list --status skipped`, and ask again for those that are still wanted.

      # Set it above your longest tool timeout. The age runs from a call's first attempt, so it includes retries.
      - alert: ExecutorCallRunningLong
        expr: max(executor_open_age_seconds{status="running"}) > 600
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A call is still running ten minutes after it first started.
          description: See `executor calls list --status running`, and run `executor doctor`.

      - alert: ExecutorLongPause
        expr: max(executor_pauses) > 0
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: Tools have been paused for four hours.
          description: See `executor pauses`, and resume any that was forgotten.

      - alert: ExecutorQueueBehind
        expr: max by (queue) (executor_queue_age_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Calls on the queue {{ $labels.queue }} wait over a minute to start.
          description: Add workers or raise their concurrency, unless a tool is stuck.

      - alert: ExecutorApprovalsWaiting
        expr: max(executor_open_age_seconds{status="awaiting_approval"}) > 4 * 3600
        labels: { severity: warning }
        annotations:
          summary: A call has waited four hours for approval.
          description: Approve or deny it in the console before it expires.

      - alert: ExecutorToolFailing
        expr: >-
          sum by (tool) (rate(executor_calls_total{status=~"failed|unknown"}[10m]))
          / sum by (tool) (rate(executor_calls_total{status=~"failed|unknown|succeeded"}[10m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over a quarter of the runs of {{ $labels.tool }} do not succeed.
          description: See `executor calls list --tool {{ $labels.tool }} --status failed`.

      - alert: ExecutorToolStuck
        expr: executor_overrunning_tools > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Tools on {{ $labels.instance }} are still running past their timeout.
          description: Give their network calls a timeout. Restarting the worker frees their threads.

      - alert: ExecutorServerErrors
        expr: sum(rate(executor_http_requests_total{status=~"5.."}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The HTTP API keeps answering with server errors.
          description: Look for `request_failed` in the server's log.
