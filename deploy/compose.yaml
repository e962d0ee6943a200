# The whole system on one machine, in shadow. Every port is published on loopback only.
name: disa

x-disa: &disa
  image: disa-streams:0.2.0
  pull_policy: never
  environment:
    DISA_BROKER: kafka:19092
    DISA_MODE: shadow
    DISA_REQUESTS: "true"
    DISA_HTTP_HOST: 0.0.0.0
    DISA_LOG_FORMAT: json
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *disa
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    topics: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz')"]
    interval: 15s
    timeout: 10s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 20s
      timeout: 20s
      start_period: 60s

  topics:
    <<: *disa
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [topics, --create]
    depends_on:
      kafka: {condition: service_healthy}

  # Each worker needs a volume of its own: to add one, copy a service and its Prometheus target.
  worker-1:
    <<: *service
    command: [worker, --data-dir, /data, --http-port, "9464"]
    volumes: ["worker-1:/data"]

  worker-2:
    <<: *service
    command: [worker, --data-dir, /data, --http-port, "9464"]
    volumes: ["worker-2:/data"]

  learner:
    <<: *service
    command: [learner, --data-dir, /data, --http-port, "9464"]
    volumes: ["learner:/data"]

  valkey:
    image: valkey/valkey:9.1.0
    restart: unless-stopped
    command: [valkey-server, --save, "", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s

  sink:
    <<: *service
    command: [sink, --redis, "redis://valkey:6379", --http-port, "9464"]
    depends_on:
      topics: {condition: service_completed_successfully}
      valkey: {condition: service_healthy}

  monitor:
    <<: *service
    command: [dashboard, --http-port, "9464"]
    ports: ["127.0.0.1:9464:9464"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    # Anyone on this machine may look. Both ways to log in with a password are off.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/disa.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/disa.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/disa.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/disa.json:ro

volumes:
  kafka:
  worker-1:
  worker-2:
  learner:
  prometheus:
