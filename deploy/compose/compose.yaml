# Two replicas behind nginx, on PostgreSQL and Valkey. docs/deployment.md says how to start it.
name: toolyard

x-replica: &replica
  build: {context: ../.., target: runtimes}
  restart: unless-stopped
  # Longer than `limits.drain`, so that calls finish and their records are shipped.
  stop_grace_period: 45s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # It also holds the variables that toolyard.yaml names.
  env_file: [{path: .env, required: false}]
  depends_on:
    postgres: {condition: service_healthy}
    valkey: {condition: service_healthy}

x-environment: &environment
  TOOLYARD_MASTER_KEY: ${TOOLYARD_MASTER_KEY:?set it in .env}
  TOOLYARD_SECRET_KEY: ${TOOLYARD_SECRET_KEY:?set it in .env}
  TOOLYARD_DATABASE_URL: postgresql://toolyard:${POSTGRES_PASSWORD:?set it in .env}@postgres/toolyard
  TOOLYARD_REDIS_URL: redis://:${VALKEY_PASSWORD:?set it in .env}@valkey

services:
  nginx:
    image: nginx:1.28-alpine
    restart: unless-stopped
    ports: ["${TOOLYARD_PUBLISH:-127.0.0.1:4000}:4000"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    # nginx looks the replicas up when it starts.
    depends_on:
      toolyard-1: {condition: service_healthy, restart: true}
      toolyard-2: {condition: service_healthy, restart: true}

  toolyard-1:
    <<: *replica
    environment:
      <<: *environment
      TOOLYARD_ADVERTISE_URL: http://toolyard-1:4000
    volumes: ["./toolyard.yaml:/etc/toolyard/toolyard.yaml:ro", "toolyard-1:/var/lib/toolyard"]

  toolyard-2:
    <<: *replica
    environment:
      <<: *environment
      TOOLYARD_ADVERTISE_URL: http://toolyard-2:4000
    volumes: ["./toolyard.yaml:/etc/toolyard/toolyard.yaml:ro", "toolyard-2:/var/lib/toolyard"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: toolyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that the image runs while it sets itself up has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, toolyard]
      interval: 2s
      retries: 30

  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    # Nothing in it needs to last.
    command: [valkey-server, --save, "", --requirepass, "${VALKEY_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 30

volumes:
  postgres:
  toolyard-1:
  toolyard-2:
