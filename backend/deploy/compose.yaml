# DATABASE_PASSWORD=$(openssl rand -hex 16) in a .env file beside this one, then: docker compose up -d
name: mao

services:
  database:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mao
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set DATABASE_PASSWORD in .env}
    volumes:
      - database:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mao]
      interval: 2s
      retries: 30

  server:
    build:
      context: ../..
      dockerfile: backend/deploy/Dockerfile
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    restart: unless-stopped
    stop_grace_period: 45s # longer than the drain
    depends_on:
      database:
        condition: service_healthy
    environment:
      MAO_DATABASE_URL: postgresql://mao@database/mao
      PGPASSWORD: ${DATABASE_PASSWORD}
      MODEL_API_KEY: ${MODEL_API_KEY:-}
      # The port is published on loopback only, so every peer is the local proxy.
      FORWARDED_ALLOW_IPS: "*"
    ports:
      - 127.0.0.1:9080:9080
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]

volumes:
  database:
