# One machine, with its own PostgreSQL and Valkey. docs/deploying/install.md says what goes in .env.
name: agentops

x-agentops: &agentops
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  # For any further setting, and your app's own.
  env_file: .env
  environment:
    DATABASE_URL: postgresql://agentops:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/agentops
    REDIS_URL: redis://:${VALKEY_PASSWORD:?set it in .env}@valkey:6379/0
    AGENTOPS_APPS: ${AGENTOPS_APPS:?set it in .env}
    AGENTOPS_URL: ${AGENTOPS_URL:-http://127.0.0.1:8000}
    AGENTOPS_SECRET_KEY: ${AGENTOPS_SECRET_KEY:?set it in .env}
    AGENTOPS_AUDIT_KEY: ${AGENTOPS_AUDIT_KEY:?set it in .env}
  volumes:
    # The seals and the archives.
    - home:/var/lib/agentops
    - ${APP_DIRECTORY:?set it in .env}:/app:ro
  # As process 1, Python would ignore a SIGTERM that came during its start.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-part: &part
  <<: *agentops
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    # Named here too, so that a stop takes it down after the workers have drained.
    postgres: {condition: service_healthy}
    valkey: {condition: service_healthy}

x-checked: &checked
  interval: 15s
  timeout: 10s
  start_period: 60s

services:
  migrate:
    <<: *agentops
    command: [agentops, migrate, --no-input]
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *part
    command: [agentops, web, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *checked
      test: [CMD, python, /opt/healthy.py, web, "8000"]

  worker:
    <<: *part
    command: [agentops, worker]
    # Longer than your slowest tool's timeout. A model's is 120 s.
    stop_grace_period: 150s
    healthcheck:
      <<: *checked
      test: [CMD, python, /opt/healthy.py, worker]

  clock:
    <<: *part
    command: [agentops, clock]
    healthcheck:
      <<: *checked
      test: [CMD, python, /opt/healthy.py, clock]

  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: agentops
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      # Over TCP, because the server that makes a new database listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agentops]
      interval: 5s
      start_period: 300s

  valkey:
    image: valkey/valkey:9
    user: valkey
    # The password goes in a file, because any user can read a command line. Nothing is saved.
    command:
      - sh
      - -c
      - |
        umask 077
        printf 'requirepass %s\nsave ""\n' "$$REDISCLI_AUTH" > /tmp/valkey.conf
        exec valkey-server /tmp/valkey.conf
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 5s

volumes:
  home:
  postgres:
