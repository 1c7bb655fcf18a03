# After `docker compose up -d`, an agent on this host needs no configuration.
# Nothing here asks for a login, so every port is published on the loopback address only.
name: agent-otel

x-server: &server
  restart: unless-stopped
  logging:
    driver: local # rotates

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 12

services:
  # A new volume belongs to root, and the Collector and Jaeger run as user 10001.
  volume-owner:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /collector, /jaeger]
    network_mode: none
    volumes:
      - collector:/collector
      - jaeger:/jaeger

  # No health check: the image holds no program that could make one. Its port 13133 answers probes.
  collector:
    <<: *server
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/collector-config.yaml]
    environment:
      GOMEMLIMIT: 400MiB
    ports:
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP
    volumes:
      - ./collector-config.yaml:/etc/collector-config.yaml:ro
      - collector:/data
    depends_on:
      volume-owner:
        condition: service_completed_successfully

  jaeger:
    <<: *server
    image: jaegertracing/jaeger:2.20.0
    command: [--config=/etc/jaeger.yaml]
    environment:
      OTEL_TRACES_SAMPLER: always_off # no traces of Jaeger itself
    ports:
      - 127.0.0.1:16686:16686
    volumes:
      - ./stack/jaeger.yaml:/etc/jaeger.yaml:ro
      - jaeger:/data
    depends_on:
      volume-owner:
        condition: service_completed_successfully
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:16686/api/v3/services"]

  prometheus:
    <<: *server
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/alerts/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
      - --enable-feature=exemplar-storage # for links from graphs to traces; no alert needs it
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./alerts:/etc/alerts:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *server
    image: prom/alertmanager:v0.35.0
    command:
      - --config.file=/etc/alerts/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    ports:
      - 127.0.0.1:9093:9093
    volumes:
      - ./alerts:/etc/alerts:ro
      - alertmanager:/alertmanager
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *server
    # From 13.2 the Prometheus data source is a plugin: review the preinstall setting on upgrade.
    image: grafana/grafana:13.1.4
    environment:
      # Visitors can view, and no account exists.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/overview.json
      # No usage reports, update checks or downloads.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./dashboards:/etc/dashboards:ro
      - ./dashboards/provisioning:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  demo:
    # `docker compose --profile demo up -d` adds this, to keep up some traffic.
    <<: *server
    profiles: [demo]
    build: .
    init: true
    command: [demo, --traffic]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    depends_on: [collector]

volumes:
  alertmanager:
  collector:
  grafana:
  jaeger:
  prometheus:
