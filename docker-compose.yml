# PostgreSQL and Redis publish no port. Start it, allow a tool, and make a key for http://127.0.0.1:8000:
#   docker compose up --build --detach
#   docker compose exec worker executor policy add --principal support-bot --tool refund --decision allow
#   docker compose exec worker executor keys create --principal me --role operator
name: idempotent-executor

x-executor: &executor
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    EXECUTOR_APP: examples.shop:app
    EXECUTOR_DATABASE_URL: postgresql://executor@postgres/executor
    EXECUTOR_BROKER_URL: redis://redis:6379/0
    PGPASSWORD: ${POSTGRES_PASSWORD:-executor} # outside the URL, so that it needs no escaping

x-after-migration: &after-migration
  migrate: { condition: service_completed_successfully }
  redis: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: executor
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-executor}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: while it sets itself up, the image runs a temporary server on the socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, executor]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # An outside producer's message is the only copy of its request until a worker has taken it.
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    volumes: ["queue:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  migrate:
    <<: *executor
    command: [executor, migrate]
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *executor
    command: [executor, worker, --metrics-port, "9100"]
    restart: unless-stopped
    stop_grace_period: 75s # longer than a tool's default timeout, so that started calls can finish
    depends_on: *after-migration
    healthcheck:
      # Compose only reports this. Whatever restarts unhealthy containers must ask /healthz instead: a restart during an
      # outage of the database would lose the results in hand.
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9100/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  server:
    <<: *executor
    command: [executor, serve, --host, 0.0.0.0, --port, "8000"]
    restart: unless-stopped
    ports: ["127.0.0.1:8000:8000"]
    depends_on: *after-migration
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

volumes:
  ledger:
  queue:
