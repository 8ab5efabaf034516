# envhub for a team. docs/deployment.md explains the settings and what the Docker socket grants.
name: envhub

x-envhub: &envhub
  image: ${ENVHUB_IMAGE:-envhub:local}
  pull_policy: never
  init: true
  restart: unless-stopped
  security_opt: [no-new-privileges]
  networks: [default, backend]

x-settings: &settings
  ENVHUB_SECRET_KEY_FILE: /secrets/secret-key
  ENVHUB_DATABASE_URL_FILE: /secrets/database-url
  ENVHUB_BROKER_URL_FILE: /secrets/broker-url
  ENVHUB_LOG_FORMAT: json
  ENVHUB_URL: ${ENVHUB_URL:-}
  ENVHUB_ALLOWED_HOSTS: ${ENVHUB_ALLOWED_HOSTS:-}

services:
  web:
    <<: *envhub
    build:
      context: .
      args:
        PYTHON_IMAGE: ${ENVHUB_PYTHON_IMAGE:-python:3.11-slim-bookworm}
    # It migrates the database before it listens, and the workers wait for it.
    command: [envhub, serve, --no-worker, --host, 0.0.0.0]
    environment: *settings
    env_file: [{path: envhub.env, required: false}]
    ports: ["${ENVHUB_BIND:-127.0.0.1}:${ENVHUB_PORT:-8000}:8000"]
    volumes: ["data:/data", "secrets:/secrets:ro"]
    cap_drop: [ALL]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 5s
      timeout: 10s
      start_period: 5m

  worker:
    <<: *envhub
    # Root only for long enough to join the socket's group, whose number differs from machine to machine.
    user: root
    command:
      - sh
      - -c
      - exec setpriv --reuid envhub --regid envhub --groups "$$(stat -c %g /var/run/docker.sock)" envhub worker
    environment:
      <<: *settings
      ENVHUB_DOCKER_IMAGE: ${ENVHUB_DOCKER_IMAGE:-}
    env_file: [{path: envhub.env, required: false}, {path: worker.env, required: false}]
    volumes:
      - data:/data
      - sandboxes:/data/sandboxes
      - secrets:/secrets:ro
      - ${ENVHUB_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    stop_grace_period: 1m
    depends_on:
      web: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import pathlib, psycopg, socket
          url = pathlib.Path("/secrets/database-url").read_text().strip()
          fresh = "select 1 from jobs_worker where name like %s and heartbeat_at > now() - interval '1 minute'"
          assert psycopg.connect(url).execute(fresh, [socket.gethostname() + "-%"]).fetchone()
      interval: 15s
      timeout: 15s
      start_period: 2m

  postgres:
    image: ${ENVHUB_POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    command: [postgres, -c, max_connections=400]
    environment:
      POSTGRES_USER: envhub
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    networks: [backend]
    shm_size: 256m
    volumes: ["postgres:/var/lib/postgresql/data", "secrets:/secrets:ro"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      # Over TCP, where the server that only initialises the data does not listen.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, envhub]
      interval: 5s
      start_period: 2m

  # It keeps nothing: the database owns all state, and lost messages are sent again.
  redis:
    image: ${ENVHUB_REDIS_IMAGE:-redis:7.4}
    restart: unless-stopped
    command: [redis-server, /secrets/redis.conf]
    networks: [backend]
    volumes: ["secrets:/secrets:ro"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /secrets/redis-password) redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 1m

  # Makes each secret on the first start, and keeps it from then on.
  secrets:
    image: ${ENVHUB_PYTHON_IMAGE:-python:3.11-slim-bookworm}
    network_mode: none
    working_dir: /secrets
    volumes: ["secrets:/secrets"]
    command:
      - sh
      - -ec
      - |
        for name in secret-key postgres-password redis-password; do
          [ -s $$name ] || python3 -c 'import secrets; print(secrets.token_urlsafe(48))' >$$name
        done
        [ -s database-url ] || echo "postgres://envhub:$$(cat postgres-password)@postgres/envhub" >database-url
        [ -s broker-url ] || echo "redis://:$$(cat redis-password)@redis/0" >broker-url
        [ -s redis.conf ] || printf 'requirepass "%s"\nsave ""\n' "$$(cat redis-password)" >redis.conf

networks:
  backend:
    internal: true

volumes:
  data:
  postgres:
  sandboxes:
  secrets:
