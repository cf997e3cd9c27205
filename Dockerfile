FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY executor executor
COPY migrations migrations
RUN python -m venv /opt/executor && /opt/executor/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home --home-dir /app executor
COPY --from=build /opt/executor /opt/executor
ENV PATH=/opt/executor/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
# Your own tools go here, in place of the examples.
COPY examples examples
USER 10001
CMD ["executor", "worker"]
