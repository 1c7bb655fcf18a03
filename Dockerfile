# The image behind the `demo` profile of docker-compose.yml.
FROM python:3.13.7-slim
RUN --mount=target=/source pip install --no-cache-dir /source
USER 10001
WORKDIR /tmp
ENTRYPOINT ["agent-otel"]
